probe = declare_dependency(
  dependencies: [jobs],
  link_with: static_library('probe', 'host.c', 'rehearsal.c', dependencies: [jobs]),
)
