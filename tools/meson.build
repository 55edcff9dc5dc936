# Every program lands in this folder of the build tree, where each finds the others beside it.

# The command line.
executable('workfs', 'workfs.c', dependencies: [client, client_runtime], install: true)

# The daemon.

# The view server.

# Process 1 of a job.
