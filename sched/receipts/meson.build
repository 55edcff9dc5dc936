daemon_sources += files(
  'capture.c',
  'receipt.c',
)
