daemon_sources += files(
  'history-sweep.c',
  'host-snapshot.c',
  'nodejs.c',
  'proxy-link.c',
  'route-lock.c',
  'sandbox-cleanup.c',
  'shared-view.c',
  'trust.c',
  'venv.c',
  'view-binds.c',
  'view-link.c',
  'view-routes.c',
)
