# Every program lands in this folder of the build tree, where each finds the others beside it.

# The command line.

# The daemon.

# The view server.

# Process 1 of a job.
