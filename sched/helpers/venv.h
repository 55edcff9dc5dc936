/* Has a job make its context's .venv, in its own sandbox, before its command starts. */
#pragma once

#include "sched/policy/sources-declared.h"
#include "sched/sandbox/sandbox.h"

/*
 * Changes command into one that makes .venv, unless something has that name, and then becomes the command.
 * python is NULL for the python3 in PATH. words starts empty, and must outlast command. 0 or -ENOMEM.
 */
int venv_wrap(struct sandbox_command *command, const char *python, struct names *words);
