/* Paths relative to descriptors. Errors are negative errnos; descriptors are close-on-exec. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

/*
 * The gatekeeper for every path that a job can influence. It follows no link,
 * in any component (-ELOOP), and never leaves dir_fd (-EXDEV). With O_PATH and
 * O_NOFOLLOW a final link is opened itself. mode counts only when creating.
 */
int open_beneath(int dir_fd, const char *path, int flags, mode_t mode);

/* Like mkdir -p, for trusted paths. The last folder gets mode, and those above it 0755. */
int path_make_dirs(const char *path, mode_t mode);

/* What follows parent in path, without a leading slash: "" if they are equal, NULL if path is elsewhere. */
const char *path_beneath(const char *path, const char *parent);

/* Writes path if that exists, and otherwise the nearest folder above it that does. path is absolute. */
void path_nearest(const char *path, char nearest[PATH_MAX]);

/* A malloc'd "left/right", or NULL. */
char *path_join(const char *left, const char *right);

/* Takes the next folder off *rest, a list like PATH or NULL, and writes name's path there. False at the end.
 */
bool path_search_next(const char **rest, const char *name, char ret[PATH_MAX]);

/* Opens, with O_PATH, the first program of that name in an absolute folder of PATH. */
int path_open_command(const char *name);

/* Finds one of our programs from the running one: beside it, or where it is installed. *ret is malloc'd. */
int path_find_program(const char *name, char **ret);
