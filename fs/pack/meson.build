# What the daemon uses. It needs no libarchive.
pack = declare_dependency(
  dependencies: [volume],
  link_with: static_library('pack', 'request.c', dependencies: [volume]),
)

# What runs inside workfs-pack.
pack_server = declare_dependency(
  dependencies: [volume, libarchive],
  link_with: static_library('pack-server',
    'extract.c',
    'format.c',
    'read.c',
    'serve.c',
    'walk.c',
    'write.c',
    dependencies: [volume, libarchive],
  ),
)
