daemon_sources += files(
  'proc-stat.c',
  'process-identity.c',
  'store-file.c',
  'store-pieces.c',
  'store-prune.c',
  'store-row.c',
  'store.c',
)
