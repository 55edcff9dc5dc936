# What the daemon uses too. It needs no libfuse.
view = declare_dependency(
  dependencies: [base, volume],
  link_with: static_library('view', 'changes.c', 'mount.c', dependencies: [base]),
)
