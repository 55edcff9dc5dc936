# What the daemon uses too. It needs no libfuse.
view = declare_dependency(
  dependencies: [base, volume],
  link_with: static_library('view', 'changes.c', 'mount.c', dependencies: [base]),
)

fuse_api = declare_dependency(compile_args: '-DFUSE_USE_VERSION=314', dependencies: [fuse, threads])
view_server = declare_dependency(
  dependencies: [view, fuse_api],
  link_with: static_library('view-server',
    'control.c',
    'exit_guard.c',
    'fd_cache.c',
    'fresh.c',
    'gate.c',
    'handle.c',
    'lock.c',
    'lock_ranges.c',
    'lock_table.c',
    'node.c',
    'op_attr.c',
    'op_dir.c',
    'op_io.c',
    'op_lookup.c',
    'op_name.c',
    'op_open.c',
    'op_xattr.c',
    'resolve.c',
    'route.c',
    'route_parse.c',
    'server.c',
    'session.c',
    'table.c',
    'view.c',
    'workers.c',
    dependencies: [view, fuse_api],
  ),
)
