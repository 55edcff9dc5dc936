daemon_sources += files(
  'proxy-link.c',
  'route-lock.c',
  'trust.c',
  'view-binds.c',
  'view-link.c',
  'view-routes.c',
)
