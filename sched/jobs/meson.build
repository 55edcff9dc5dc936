jobs_dependencies = [base, volume, view, policy, sandbox, sqlite, uring, threads]
jobs = declare_dependency(
  dependencies: jobs_dependencies,
  link_with: static_library('jobs',
    'capture.c',
    'loop-epoll.c',
    'loop-timer.c',
    'loop-uring.c',
    'loop.c',
    'proc-stat.c',
    'receipt.c',
    'store-file.c',
    'store-row.c',
    'store.c',
    'witness.c',
    'worker.c',
    dependencies: jobs_dependencies,
  ),
)
