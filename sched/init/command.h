/* The job's environment, and the start of its first process. */
#pragma once

#include "sched/init/init.h"
#include "sched/init/limit-spawn.h"
#include "sched/sandbox/channel.h"

/* Runs a script that is too long for one argument: it waits on descriptor 3, and ends with a NUL. */
#define LONG_SCRIPT_FD 3
#define LONG_SCRIPT_LOADER                                                                                   \
	"LC_ALL=C IFS= read -r -d '' -u 3 BASH_EXECUTION_STRING || exit 126; exec 3<&-; "                    \
	"eval -- \"$BASH_EXECUTION_STRING\""

struct outcome {
	pid_t pid;     /* or 0 if the program could not be executed, and then */
	int exit_code; /* 126 or 127, with the reason already on standard error */
};

/* Fills process 1's own environment, which starts empty and which the command inherits. */
int command_set_environment(struct init_settings *settings, struct fault *fault);

/* Changes those of its variables that say that nobody is watching, unless the settings gave them. */
int command_expect_terminal(struct fault *fault);

/* Enters the context and starts the script or program in strings. On an error nothing has run. */
int command_start(const struct init_settings *settings, const struct order_strings *strings,
		  struct spawner *spawner, struct outcome *ret, struct fault *fault);
