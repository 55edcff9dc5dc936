daemon_sources += files(
  'inbox.c',
  'peer-auth.c',
  'peer-forward.c',
  'peer-http.c',
  'peer-request.c',
)
