# Process 1 is linked statically and never sanitized, so it compiles what it needs of base itself.
sandbox_init_sources = files(
  '../../base/buffer.c',
  '../../base/clock.c',
  '../../base/dir.c',
  '../../base/fault.c',
  '../../base/filter.c',
  '../../base/glob.c',
  '../../base/io.c',
  '../../base/landlock.c',
  '../../base/path.c',
  '../sandbox/cgroup-file.c',
  '../sandbox/channel.c',
  '../sandbox/limit-entry.c',
  '../sandbox/remedy.c',
  'binds.c',
  'cgroup-view.c',
  'command.c',
  'confine.c',
  'cover.c',
  'init.c',
  'layers.c',
  'limit-spawn.c',
  'masks.c',
  'memory-watch.c',
  'mount-steps.c',
  'oci-link.c',
  'plan.c',
  'supervise.c',
  'system-steps.c',
  'terminal.c',
)

# workfs-oci carries this library as an array, and writes it into the bundle.
oci_statx = shared_module('oci-statx', 'oci-statx.c',
  c_args: '-fno-sanitize=all',
  link_args: '-s',
  override_options: ['b_sanitize=none'],
)
oci_statx_bytes = custom_target('oci-statx-bytes.c',
  input: oci_statx,
  output: 'oci-statx-bytes.c',
  capture: true,
  command: ['sh', '-ec', '''echo '#include "sched/init/oci-bundle.h"'; ''' +
    '''echo 'const unsigned char bundle_statx[] = {'; od -An -v -tu1 "$0" | sed 's/[0-9][0-9]*/&,/g'; ''' +
    '''echo '}; const size_t bundle_statx_size = sizeof(bundle_statx);' ''', '@INPUT@'],
)
sandbox_oci_sources = [files('oci-bundle.c', 'oci.c'), oci_statx_bytes]
