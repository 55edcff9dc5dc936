sources = declare_dependency(
  dependencies: [policy],
  link_with: static_library('sources',
    'check.c',
    'files.c',
    'git.c',
    'installer.c',
    'program.c',
    'requirements.c',
    dependencies: [policy],
  ),
)
