policy = declare_dependency(
  dependencies: [base],
  link_with: static_library('policy',
    'config.c',
    'judgement.c',
    'package.c',
    'remote.c',
    'sources.c',
    'sources-judge.c',
    'sources-read.c',
    dependencies: [base],
  ),
)
