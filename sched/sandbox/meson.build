sandbox = declare_dependency(
  dependencies: [base],
  link_with: static_library('sandbox',
    'channel.c',
    'launch.c',
    'obstacle.c',
    'sandbox.c',
    dependencies: [base],
  ),
)

# Process 1 is linked statically and never sanitized, so it compiles what it needs of base itself.
sandbox_init_sources = files(
  '../../base/buffer.c',
  '../../base/clock.c',
  '../../base/fault.c',
  '../../base/filter.c',
  '../../base/glob.c',
  '../../base/io.c',
  '../../base/landlock.c',
  '../../base/path.c',
  'channel.c',
  'command.c',
  'confine.c',
  'cover.c',
  'init.c',
  'layers.c',
  'masks.c',
  'obstacle.c',
  'plan.c',
  'steps.c',
  'supervise.c',
)
