api = declare_dependency(dependencies: [jobs])
