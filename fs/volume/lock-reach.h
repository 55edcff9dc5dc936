/* Whether a mount's locks reach other machines, as far as its type and options tell. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"

/*
 * Judges the mount that path lies on, and returns a verdict (base/verdict.h): a warning if it can't tell.
 * -ENOLCK: an option keeps locks on this machine. With is_single_node, neither is a concern.
 */
int lock_reach_check(const char *path, bool is_single_node, struct fault *fault);

/* The same for one mount in the text of /proc/self/mountinfo, which it overwrites. */
int lock_reach_judge(char *table, uint64_t mount_id, bool is_single_node, struct fault *fault);
