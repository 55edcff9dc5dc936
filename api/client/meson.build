client_sources = files(
  'approve.c',
    'archives.c',
  'args.c',
  'bench.c',
  'call.c',
  'channel.c',
  'client.c',
  'commands.c',
  'complete.c',
  'contexts.c',
  'doctor.c',
  'follow.c',
  'files.c',
  'gc.c',
  'git.c',
  'grants.c',
  'help.c',
  'jobs.c',
  'launch.c',
  'mounts.c',
  'node.c',
  'options.c',
  'places.c',
    'policy.c',
  'print.c',
  'progress.c',
  'receipts.c',
  'relay.c',
  'resolve.c',
  'text.c',
  'tokens.c',
)

# It names no library, so that each program that uses it can choose between static and shared ones.
client_headers = base.partial_dependency(compile_args: true, includes: true)
client = declare_dependency(
  dependencies: client_headers,
  link_with: static_library('client', client_sources, mcp_stdio_sources, dependencies: client_headers),
)

# The dynamic loader takes a good part of a short job's time, so link statically where the archives exist.
# base's own library would bring the shared jansson with it, so the few files needed are built again.
client_runtime = declare_dependency(dependencies: base)
jansson_archive = cc.find_library('jansson', static: true, required: false)
if get_option('b_sanitize') == 'none' and not get_option('fuzz') and jansson_archive.found() and cc.links(
  '#include <jansson.h>\nint main(void) { return !json_object(); }',
  args: ['-fPIE', '-static-pie'], dependencies: jansson_archive, name: 'static jansson and libc',
)
  client_runtime = declare_dependency(
    sources: files(
      '../../base/buffer.c',
      '../../base/clock.c',
      '../../base/fault.c',
      '../../base/frame.c',
      '../../base/io.c',
      '../../base/jsonx.c',
      '../../base/path.c',
      '../../base/size.c',
    ),
    dependencies: jansson_archive,
    link_args: '-static-pie',
  )
endif
