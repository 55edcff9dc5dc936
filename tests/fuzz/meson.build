# NAME: the libraries that fuzz-NAME.c needs. Sorted.
fuzz_targets = {
  'book': [volume],
  'cgroup': [sandbox],
  'changes': [view],
  'client-args': [client],
  'client-text': [client],
  'config': [policy],
  'file-rules': [view_server],
  'frame': [],
  'git-object': [worktree_git],
  'git-refs': [worktree_git],
  'git-unpack': [worktree_git],
  'glob': [],
  'jsonfile': [],
  'jsonx': [],
  'judge': [policy],
  'moment': [volume],
  'lock-reach': [volume],
  'params': [api],
  'path': [],
  'proc-stat': [jobs],
  'requirements': [policy],
  'route': [view_server],
  'sandbox-order': [sandbox],
  'scrub': [worktree_git],
  'settings': [policy],
  'shell': [policy],
  'size': [],
  'sources': [policy],
  'sources-judge': [policy],
}

foreach name, libraries : fuzz_targets
  executable('fuzz-' + name, 'fuzz-' + name + '.c',
    dependencies: [base, libraries],
    link_args: '-fsanitize=fuzzer',
  )
endforeach
