daemon_sources += files(
  'history-sweep.c',
  'host-snapshot.c',
  'proxy-link.c',
  'route-lock.c',
  'sandbox-cleanup.c',
  'shared-view.c',
  'shell-session.c',
  'trust.c',
  'venv.c',
  'view-binds.c',
  'view-link.c',
  'view-routes.c',
)
