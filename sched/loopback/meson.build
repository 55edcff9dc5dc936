daemon_sources += files(
  'dns.c',
  'loopback.c',
  'owner.c',
  'redirect.c',
)
