/* Makes the paths that users give absolute, so that one place has one name. */
#pragma once

#include <limits.h>

/*
 * Like realpath, but the path need not exist. It calls only getcwd and readlink, which ask nothing of a
 * filesystem mounted on the last component, so a dead or hung mount can be named. Gives a negative errno.
 */
int resolve_path(const char *path, char resolved[PATH_MAX]);
