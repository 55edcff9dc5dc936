# NAME: the libraries that test-NAME.c needs. Sorted.
unit_tests = {
  'access': [api],
  'base': [worktree_git],
  'buffer': [],
  'capture': [jobs, declare_dependency(link_args: '-Wl,--wrap=realloc')],
  'cgroup': [sandbox],
  'changes': [view],
  'client': [client],
  'clock': [],
  'config': [policy],
  'context': [volume, threads],
  'context-delete': [volume, threads],
  'expiry': [volume],
  'fault': [],
  'file-rules': [view_server],
  'frame': [],
  'glob': [],
  'http-target': [api],
  'jsonfile': [],
  'jsonx': [],
  'ledger': [volume],
  'lock-ranges': [view_server],
  'lock-reach': [volume],
  'loop': [jobs],
  'mount': [view],
  'node': [view_server],
  'opensandbox': [api],
  'params': [api],
  'path': [],
  'private': [worktree_git],
  'probe': [volume],
  'receipt': [jobs],
  'rest-headers': [api],
  'rest-routes': [api],
  'route': [view_server],
  'sandbox': [sandbox],
  'scrub': [worktree_git],
  'seal': [jobs],
  'settings': [jobs],
  'shell': [policy, threads],
  'size': [],
  'sources': [policy],
  'stamp': [view_server],
  'store': [jobs],
  'store-prune': [jobs],
  'tokens': [api],
  'witness': [jobs],
  'worker': [jobs, declare_dependency(link_args: '-Wl,--wrap=pthread_create')],
}

unit_main = static_library('unit-main', 'main.c', dependencies: [check, base])
foreach name, libraries : unit_tests
  program = executable('test-' + name, 'test-' + name + '.c',
    link_with: unit_main,
    dependencies: [check, base, libraries],
  )
  test(name, program, suite: 'unit', timeout: 120, env: {'WORKFS_PROGRAMS': meson.project_build_root() / 'tools'})
endforeach

# For tests/e2e/test_shell_parser.py.
executable('shell-dump', 'shell-dump.c', dependencies: [base, policy])
