/* The kernel's small files about cgroups. Errors are negative errnos. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"

/* *ret is malloc'd. */
int cgroup_read(int group_fd, const char *name, char **ret);

/* A file's only number or, with a key, the one on the line "KEY NUMBER". */
int64_t cgroup_read_number(int group_fd, const char *name, const char *key);

int cgroup_write(int group_fd, const char *name, const char *text, struct fault *fault);
int cgroup_write_number(int group_fd, const char *name, int64_t number, struct fault *fault);

/* Whether the file has this word, between spaces or on a line of its own. */
bool cgroup_lists(int group_fd, const char *name, const char *word);

/* The same for text. */
int64_t cgroup_parse_number(const char *text, const char *key);

/* Finds a v1 controller's path, or v2's for "", in the text of /proc/PID/cgroup, which it cuts up. */
char *cgroup_parse_path(char *text, const char *controller);
