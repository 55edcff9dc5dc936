daemon_sources += files(
  'caller.c',
  'counters.c',
  'libcurl.c',
  'look.c',
  'loop-epoll.c',
  'loop-timer.c',
  'loop-uring.c',
  'loop.c',
  'node.c',
  'policy-watch.c',
  'principal.c',
  'worker.c',
)
