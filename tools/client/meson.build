# It names no library, so that each program that uses it can choose between static and shared ones.
client_headers = base.partial_dependency(compile_args: true, includes: true)
client = declare_dependency(
  dependencies: client_headers,
  link_with: static_library('client',
    'call.c',
    'channel.c',
    'launch.c',
    'places.c',
    'print.c',
    'progress.c',
    'relay.c',
    'resolve.c',
    'terminal.c',
    text_sources,
    dependencies: client_headers,
  ),
)
