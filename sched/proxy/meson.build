# The daemon loads libcurl only when it needs it. The proxy always does.
proxy_dependencies = [egress, microhttpd, dependency('libcurl', version: '>= 7.85'), threads, zlib]
proxy = declare_dependency(
  dependencies: proxy_dependencies,
  link_with: static_library('proxy',
    'confine.c',
    'forward-git.c',
    'forward-headers.c',
    'forward.c',
    'proxy.c',
    'push-commits.c',
    'push-wire.c',
    'route.c',
    'server.c',
    'tunnel-hello.c',
    'tunnel-tls.c',
    'tunnel.c',
    'upstream.c',
    dependencies: proxy_dependencies,
  ),
)
