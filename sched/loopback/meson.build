daemon_sources += files(
  'dns.c',
  'handshake.c',
  'loopback.c',
  'owner.c',
  'redirect.c',
  'socket-table.c',
)
