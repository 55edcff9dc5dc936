# The session is built into both the daemon and the command line, each with its own transport.
mcp_sources = files(
  'bash.c',
  'elicit.c',
  'excerpt.c',
  'files.c',
  'follow.c',
  'history.c',
  'plain-text.c',
  'read.c',
  'report.c',
  'request.c',
  'search.c',
  'session.c',
  'tools.c',
)
mcp_http_sources = [mcp_sources, files('http.c', 'session-id.c')]
