doctor = declare_dependency(
  dependencies: [client, probe],
  link_with: static_library('doctor', 'checks.c', 'doctor.c', dependencies: [client, probe]),
)
