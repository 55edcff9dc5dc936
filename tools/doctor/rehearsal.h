/* One job with the real view server and sandbox, but no daemon, over a volume made for it in a probe folder.
 */
#pragma once

#include <sys/types.h>

#include "base/verdict.h"
#include "sched/config/config.h"
#include "tools/doctor/probe-dir.h"

struct rehearsal {
	const struct config *config;
	const char *seen_at; /* the real volume's path, where the job sees the view */
	char *const *hidden; /* as in sandbox_spec */
	const struct probe_dir *probe_dir;

	/* Private, and zeroed at first. */
	pid_t server;
	int control_fd, keeper_fd;
};

/* Each returns a verdict. */
int rehearsal_mount(struct rehearsal *rehearsal, struct fault *fault);
int rehearsal_run(struct rehearsal *rehearsal, struct fault *fault);

/* Ends the view server, if this process started one. The probe folder stays. */
void rehearsal_end(struct rehearsal *rehearsal);
