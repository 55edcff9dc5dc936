api = declare_dependency(
  dependencies: [jobs],
  link_with: static_library('api',
    'connection.c',
    'daemon.c',
    'listener.c',
    'operations.c',
    'params.c',
    dependencies: [jobs],
  ),
)
