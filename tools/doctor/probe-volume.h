/* Tries on a volume what workfs relies on, by the steps that workfs takes. Each returns a verdict. */
#pragma once

#include "base/verdict.h"
#include "tools/doctor/probe-dir.h"

/* That the daemon would accept the folder. Sets up no new volume. */
int probe_format(const char *path, struct fault *fault);

int probe_room(const char *path, struct fault *fault);

/* Makes a probe folder, in .workfs if there is one, and writes there. *ret_fd is that folder. */
int probe_write(const char *path, struct probe_dir *probe_dir, int *ret_fd, struct fault *fault);

/* Finds that folder, which is beneath path, beneath second_path too. *ret_fd is what it found. */
int probe_second_mount(const char *path, const struct probe_dir *probe_dir, const char *second_path,
		       int *ret_fd, struct fault *fault);

/* These take the probe folder twice: as one mount has it, and as the same or another does. */
int probe_flock(int here_fd, int there_fd, struct fault *fault);
int probe_record_locks(int here_fd, int there_fd, struct fault *fault);
int probe_exclusive_create(int here_fd, int there_fd, struct fault *fault);
int probe_visibility(int here_fd, int there_fd, struct fault *fault);

int probe_rename(int dir_fd, struct fault *fault);
