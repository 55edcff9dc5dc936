daemon_sources += files(
  'cluster.c',
  'growth.c',
  'kube-api.c',
  'pod.c',
  'quantity.c',
  'recovery.c',
)
