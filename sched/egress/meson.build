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

# The daemon loads libcurl only when it needs it. The proxy always does.
proxy_dependencies = [egress, microhttpd, dependency('libcurl', version: '>= 7.85'), threads]
proxy = declare_dependency(
  dependencies: proxy_dependencies,
  link_with: static_library('proxy',
    'forward-headers.c',
    'forward.c',
    'proxy-confine.c',
    'proxy-route.c',
    'proxy-server.c',
    'proxy.c',
    'tunnel-hello.c',
    'tunnel-tls.c',
    'tunnel.c',
    'upstream.c',
    dependencies: proxy_dependencies,
  ),
)
