api = declare_dependency(
  dependencies: [jobs],
  link_with: static_library('api',
    'access.c',
    'connection.c',
    'daemon.c',
    'listener.c',
    'operations.c',
    'params.c',
    dependencies: [jobs],
  ),
)
