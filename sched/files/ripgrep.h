/*
 * Runs ripgrep for a call's thread, through workfs-search, which confines it. The view takes it for the call
 * itself, so the call's rules hold for it.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RIPGREP_FOLDER_FD 3
#define RIPGREP_NOT_STARTED 126 /* the status of workfs-search, which has then said why */
#define RIPGREP_PATTERN_MAX 4096

struct file_op;

struct ripgrep_run {
	int folder_fd;       /* its working folder, and all that it can read */
	char *const *argv;   /* it must use one thread, since the view knows it by that one's id */
	const char *pattern; /* its standard input, or NULL */
	int64_t deadline_us;
	/* Gets each piece of its standard output (0) and error (1). False ends the run. */
	bool (*take)(void *data, int stream, const char *bytes, size_t size);
	void *data;
};

/* Returns its status as from waitpid, which is 0 if take ended it. -ETIME, without a fault: the deadline did.
 */
int ripgrep_run(struct file_op *op, const struct ripgrep_run *run);
