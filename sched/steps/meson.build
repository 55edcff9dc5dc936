daemon_sources += files(
  'admit.c',
  'approval.c',
  'build.c',
  'finish.c',
  'lease.c',
  'prepare.c',
  'record.c',
  'run.c',
  'submit.c',
  'table.c',
  'undo.c',
  'view.c',
)
