egress = declare_dependency(
  dependencies: [policy, libcrypto, libssl],
  link_with: static_library('egress',
    'ca.c',
    'inject-encode.c',
    'injection.c',
    'injector.c',
    'redact.c',
    'rules-plan.c',
    'rules.c',
    'tls.c',
    dependencies: [policy, libcrypto, libssl],
  ),
)
