daemon_sources += files(
  'audit-grant.c',
  'audit-job.c',
  'audit-network.c',
  'audit.c',
  'sink.c',
)
