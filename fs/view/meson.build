view = declare_dependency(dependencies: [volume])
