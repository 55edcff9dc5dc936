# What the daemon uses. It needs no libarchive.
pack = declare_dependency(
  dependencies: [context],
  link_with: static_library('pack', 'request.c', dependencies: [context]),
)

# What runs inside workfs-pack.
pack_server = declare_dependency(
  dependencies: [context, libarchive],
  link_with: static_library('pack-server',
    'copy.c',
    'extract.c',
    'format.c',
    'read.c',
    'serve.c',
    'walk.c',
    'write.c',
    dependencies: [context, libarchive],
  ),
)
