daemon_sources += files(
  'inbox.c',
  'peer-auth.c',
  'peer-forward.c',
  'peer-http.c',
  'peer-message.c',
  'peer-request.c',
  'peer-serve.c',
)
