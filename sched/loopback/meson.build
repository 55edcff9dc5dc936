daemon_sources += files(
  'loopback.c',
  'owner.c',
)
