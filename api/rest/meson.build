openapi = import('fs').read('openapi.json').replace('\\', '\\\\').replace('"', '\\"').replace('\n', '\\n')
configure_file(output: 'openapi-text.h', configuration: {'OPENAPI_TEXT': '"' + openapi + '"'})

rest_sources = files(
  'contexts.c',
  'download.c',
  'events.c',
  'files.c',
  'headers.c',
  'history.c',
  'jobs.c',
  'request.c',
  'routes.c',
  'streams.c',
)
