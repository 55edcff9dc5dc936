/* Reasons to stop early and clean up: SIGINT, SIGTERM, SIGHUP, and a reader who has left. */
#pragma once

/* The first signal is only noted. One that comes more than a second later ends the process at once. */
void halt_catch_signals(void);

/* Takes a standard output or error that nobody reads for SIGPIPE. */
void halt_check_readers(void);

/* The first signal, or 0. Cheap enough for timed loops. */
int halt_signal(void);
