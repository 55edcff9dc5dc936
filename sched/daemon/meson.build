daemon_sources += files(
  'lifecycle.c',
)
