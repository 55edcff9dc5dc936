cli = declare_dependency(
  dependencies: [client, resolv],
  link_with: static_library('cli',
    'approve.c',
    'archives.c',
    'args.c',
    'attach.c',
    'client.c',
    'commands-jobs.c',
    'commands.c',
    'complete.c',
    'contexts.c',
    'diff.c',
    'files.c',
    'follow.c',
    'forward.c',
    'gc.c',
    'git.c',
    'grants.c',
    'help.c',
    'history.c',
    'jobs.c',
    'mcp-socket.c',
    'mcp.c',
    'mounts.c',
    'node.c',
    'options.c',
    'policy.c',
    'programs.c',
    'receipts.c',
    address_sources,
    mcp_sources,
    dependencies: client,
  ),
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
      '../../base/dir.c',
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
