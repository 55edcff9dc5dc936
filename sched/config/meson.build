config = declare_dependency(
  dependencies: [net],
  link_with: static_library('config',
    'config-network.c',
    'config-reload.c',
    'config.c',
    'credential-config.c',
    'credential-secret.c',
    'credential.c',
    'reader.c',
    'text.c',
    dependencies: [net],
  ),
)
