/*
 * A job's pseudo-terminal. Process 1 holds the master, and copies between it and the job's pipes. So the
 * daemon needs no descriptor from inside the sandbox, which gVisor could not give it.
 */
#pragma once

#include <sys/select.h>

#include "sched/sandbox/channel.h"

struct terminal_pump {
	int from_fd, to_fd;
	size_t start, end;
	char bytes[16384];
};

/* A zeroed one is no terminal, and only terminal_open does anything with it. */
struct terminal {
	bool is_open;
	int master_fd, slave_fd; /* the second keeps the first from hanging up */
	struct terminal_pump input, output;
	size_t line_size;   /* of the input, since its last line end */
	int64_t end_due_us; /* once the input has ended: when to type that again */
};

/* Makes the terminal this process's three standard descriptors. */
int terminal_open(struct terminal *terminal, struct terminal_size size, struct fault *fault);

/* Also tells the foreground when the size is the same, so that it draws its screen for a new viewer. */
void terminal_resize(const struct terminal *terminal, struct terminal_size size);

/* The process group, or 0. */
pid_t terminal_foreground(const struct terminal *terminal);

/* Adds what it waits for. */
void terminal_watch(const struct terminal *terminal, fd_set *readable, fd_set *writable);

/* Returns whether there is new input, which terminal_move then types. */
bool terminal_read_input(struct terminal *terminal);

/* Moves what it can without waiting. */
void terminal_move(struct terminal *terminal);

/* Once the job's processes are gone: passes on their last output. */
void terminal_drain(struct terminal *terminal);
