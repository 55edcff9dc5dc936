subdir('client')
subdir('doctor')
subdir('bench')
subdir('cli')

# Every program lands in this folder of the build tree, where each finds the others beside it.

# The command line.
workfs = executable('workfs', 'workfs.c', dependencies: [cli, client_runtime], install: true)

# The daemon.
executable('workfsd', 'workfsd.c', dependencies: [api], install: true, install_dir: libexec)

# The view server.
executable('workfs-view', 'workfs-view.c', dependencies: [view_server], install: true, install_dir: libexec)

# Process 1 of a job.
workfs_init = executable('workfs-init', 'workfs-init.c', sandbox_init_sources, filters,
  include_directories: top,
  c_args: '-fno-sanitize=all',
  # Meson adds -pie, which clang would call unused.
  link_args: ['-static-pie', '-Wno-unused-command-line-argument'],
  override_options: ['b_sanitize=none'],
  pie: true,
  install: true,
  install_dir: libexec,
)

# What starts an OCI runtime. Like process 1, it is never sanitized: it leaves the host's tree and frees nothing.
executable('workfs-oci', 'workfs-oci.c', sandbox_oci_sources,
  objects: workfs_init.extract_objects(sandbox_init_sources, filters),
  include_directories: top,
  dependencies: [dependency('jansson')],
  c_args: '-fno-sanitize=all',
  override_options: ['b_sanitize=none'],
  install: true,
  install_dir: libexec,
)

# What workfs doctor becomes.
executable('workfs-doctor', 'workfs-doctor.c', dependencies: [doctor], install: true, install_dir: libexec)

# What workfs bench becomes.
executable('workfs-bench', 'workfs-bench.c', dependencies: [bench], install: true, install_dir: libexec)

# The git helper.
executable('workfs-git', 'workfs-git.c', dependencies: [worktree_git, config], install: true, install_dir: libexec)

# A job's way out to the network.
executable('workfs-proxy', 'workfs-proxy.c', dependencies: [proxy], install: true, install_dir: libexec)

# Packs and unpacks contexts.
executable('workfs-pack', 'workfs-pack.c', dependencies: [pack_server], install: true, install_dir: libexec)

# Confines itself, and becomes ripgrep. A sanitizer could not live within its limit on memory.
executable('workfs-search', 'workfs-search.c', filters,
  files('../base/fault.c', '../base/filter.c', '../base/io.c', '../base/landlock.c', '../base/path.c'),
  include_directories: top,
  c_args: '-fno-sanitize=all',
  override_options: ['b_sanitize=none'],
  install: true,
  install_dir: libexec,
)

# A model of a network volume, for the tests and tools/bench-latency.
executable('slow-volume', 'slow-volume.c', dependencies: [fuse_api])
