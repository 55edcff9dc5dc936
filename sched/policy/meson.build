policy = declare_dependency(
  dependencies: [base],
  link_with: static_library('policy',
    'config.c',
    'judgement.c',
    dependencies: [base],
  ),
)
