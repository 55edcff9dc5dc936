# The session is built into both the daemon and the command line, each with its own transport.
mcp_sources = files(
  'bash.c',
  'elicit.c',
  'excerpt.c',
  'files.c',
  'follow.c',
  'history.c',
  'id-scan.c',
  'image.c',
  'instructions.c',
  'plain-text.c',
  'read.c',
  'report.c',
  'request.c',
  'search.c',
  'session.c',
  'tools.c',
)
# For its base64, which the command line can link statically.
resolv = cc.find_library('resolv')
mcp_http_sources = [mcp_sources, files('http.c', 'session-id.c')]
