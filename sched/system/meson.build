system_copy = declare_dependency(
  dependencies: [base, libmd, threads],
  link_with: static_library('system-copy',
    'etc-rule.c',
    'etc-shapes.c',
    'package-records.c',
    'pem.c',
    'stamps.c',
    'system-copy.c',
    'var-rule.c',
    dependencies: [base, libmd, threads],
  ),
)
