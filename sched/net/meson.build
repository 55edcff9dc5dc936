net = declare_dependency(
  dependencies: [base],
  link_with: static_library('net',
    'address.c',
    'endpoint.c',
    'git-request.c',
    'remote.c',
    dependencies: [base],
  ),
)
