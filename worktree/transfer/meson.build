# Carrying a context's worktrees to another name or volume.
transfer_sources = files(
  'borrowed.c',
  'export.c',
  'import-base.c',
  'import-objects.c',
  'import-refs.c',
  'import.c',
  'needs.c',
  'rename.c',
  'transfer.c',
)
