# What the daemon uses. It needs no libgit2.
worktree = declare_dependency(
  dependencies: [volume, threads],
  link_with: static_library('worktree',
    'helper.c',
    'layout.c',
    'manifest.c',
    dependencies: [volume, threads],
  ),
)

# What runs inside the git helper.
worktree_git = declare_dependency(
  dependencies: [worktree, libgit2],
  link_with: static_library('worktree-git',
    'base-config.c',
    'base.c',
    'dispatch.c',
    'git.c',
    'scrub.c',
    'server.c',
    'admin.c',
    'checkout.c',
    'copy.c',
    'plant.c',
    'rules.c',
    'settle.c',
    'unsaved.c',
    'worktree-add.c',
    'worktree-remove.c',
    'worktree-sync.c',
    'worktree.c',
    dependencies: [worktree, libgit2],
  ),
)
