egress = declare_dependency(
  dependencies: [base, policy, libcrypto, libssl],
  link_with: static_library('egress',
    'ca.c',
    'inject-encode.c',
    'injection.c',
    'injector.c',
    'redact.c',
    'tls.c',
    dependencies: [base, policy, libcrypto, libssl],
  ),
)
