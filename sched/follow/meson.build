daemon_sources += files(
  'control.c',
  'follower.c',
  'read.c',
  'stream.c',
)
