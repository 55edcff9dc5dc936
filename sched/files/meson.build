daemon_sources += files(
  'ask.c',
  'call.c',
  'change.c',
  'describe.c',
  'files.c',
  'place.c',
  'read.c',
  'search.c',
  'stage.c',
  'thread.c',
  'view.c',
  'write.c',
)
