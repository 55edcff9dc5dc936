jobs = declare_dependency(dependencies: [volume, view, policy, sandbox])
