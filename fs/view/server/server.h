/* A view server's life. control.h has its protocol. */
#pragma once

/*
 * Serves requests from fd until it closes, a signal asks us to stop or the view is unmounted; then unmounts
 * and returns the exit status. Threads may still hang on the volume, so the caller must use _exit.
 */
int server_run(int fd);
