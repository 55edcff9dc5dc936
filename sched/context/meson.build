daemon_sources += files(
  'active-context.c',
  'context-state.c',
  'fence.c',
  'handover.c',
  'prune.c',
  'publishing.c',
  'refusal.c',
  'trusted-commits.c',
  'unfinished-index.c',
  'volume-task.c',
  'watch.c',
  'worktree-transfer.c',
)
