volume = declare_dependency(dependencies: [base])
