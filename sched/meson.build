# The daemon's folders, from the lowest up, make one library.
daemon_sources = []
subdir('receipts')
subdir('core')
subdir('audit')
subdir('cluster')
subdir('store')
subdir('loopback')
subdir('helpers')
subdir('peers')
subdir('context')
subdir('jobs')
subdir('steps')
subdir('files')
subdir('ops')
subdir('follow')
subdir('daemon')

jobs_dependencies = [base, context, pack, view, worktree, judge, sandbox, system_copy, egress, sqlite, unistring, uring, libcrypto, libcurl, threads]
jobs = declare_dependency(
  dependencies: jobs_dependencies,
  link_with: static_library('jobs', daemon_sources, dependencies: jobs_dependencies),
)
