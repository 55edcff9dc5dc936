worktree = declare_dependency(dependencies: [volume])
