/* Removing a tree that a job made. */
#pragma once

#include "base/fault.h"

/*
 * Removes name and all beneath it, with a few descriptors at any depth. Follows no link, enters no other
 * mount, and copes with folders of mode 000. A missing name is no error.
 */
int tree_remove(int dir_fd, const char *name, struct fault *fault);
