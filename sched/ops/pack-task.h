/* A task that calls workfs-pack (fs/pack/request.h), in the lane of its context. */
#pragma once

#include "fs/pack/request.h"
#include "sched/context/volume-task.h"
#include "sched/core/helper-wait.h"

struct pack_task {
	struct volume_task task;
	struct pack_progress progress;
	atomic_bool awaits_caller; /* so the program has reason to stand still */

	/* Private. */
	struct helper_wait wait;
	const char *step;
	bool (*gives_up)(struct pack_task *pack);
};

/*
 * With volume_task_watch, shows the progress to a caller on the command line, and asks gives_up.
 * The work also ends if the daemon stops.
 */
void pack_task_watch(struct pack_task *pack, const char *step, bool (*gives_up)(struct pack_task *pack));

/* From work. A request for the context, which has no descriptor yet. */
struct pack_request pack_task_request(const struct pack_task *pack, enum pack_op op);

/* From work. Writes an open context to archive_fd, with its receipts closed meanwhile and afterwards. */
int pack_task_write(struct pack_task *pack, enum pack_op op, int archive_fd, json_t **ret);
