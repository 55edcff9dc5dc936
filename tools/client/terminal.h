/*
 * Lends our terminal, which is standard input, to a job. It turns raw only when the job is first heard from,
 * so that until then Ctrl-C is ours.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define DETACH_KEYS "Ctrl-] d"

/* The output that comes before input is first wanted will be old. */
void terminal_expect_replay(void);

/* Before the job's output is written, and when it wants input. */
void terminal_note_output(const char *data, size_t size);
void terminal_note_input_wanted(void);

/* Like read, with a negative errno. It takes the keys that detach out, and sets *is_detached after them. */
int terminal_read(char *data, size_t size, bool *is_detached);

/* With resets, it also turns off what a program that is cut short may have turned on. */
void terminal_restore(bool resets);

/* For a signal handler: restores it, and exits. */
_Noreturn void terminal_exit(int signal_number);
