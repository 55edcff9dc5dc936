/* A view server's life. control.h has its protocol. */
#pragma once

/*
 * Serves until it has neither a daemon nor a mount, a signal asks it to stop, or the connection of the jobs'
 * view ends. Returns the exit status. Threads may still hang on the volume, so the caller must use _exit.
 */
int server_run(void);
