# Carrying a context's worktrees to another name or volume.
transfer_sources = files()
