doctor = declare_dependency(
  dependencies: [client, jobs],
  link_with: static_library('doctor',
    'checks.c',
    'doctor.c',
    'probe-dir.c',
    'probe-host.c',
    'probe-volume.c',
    'rehearsal.c',
    dependencies: [client, jobs],
  ),
)
