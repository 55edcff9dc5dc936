volume = declare_dependency(
  dependencies: [base],
  link_with: static_library('volume',
    'clock-record.c',
    'lock-reach.c',
    'mail.c',
    'node-registry.c',
    'state.c',
    'storage.c',
    'token-table.c',
    'volume.c',
    dependencies: [base],
  ),
)
