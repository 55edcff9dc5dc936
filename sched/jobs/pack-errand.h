/* An errand that calls workfs-pack (fs/pack/request.h), in the lane of its context. */
#pragma once

#include "fs/pack/request.h"
#include "sched/jobs/errand.h"

struct pack_errand {
	struct errand errand;
	struct pack_progress progress;

	/* Private. */
	const char *step;
	bool (*gives_up)(struct pack_errand *pack);
	struct loop_timer timer;
};

/*
 * From now on, ten times a second: shows the progress to a caller on the command line, and asks gives_up.
 * The work also ends if the daemon stops.
 */
void pack_errand_watch(struct pack_errand *pack, const char *step,
		       bool (*gives_up)(struct pack_errand *pack));
void pack_errand_unwatch(struct pack_errand *pack);

/* From work. A request for the context, which has no descriptor yet. */
struct pack_request pack_errand_request(const struct pack_errand *pack, enum pack_op op);

/* From work. Writes an open context to archive_fd, with its receipts closed meanwhile and afterwards. */
int pack_errand_write(struct pack_errand *pack, enum pack_op op, int archive_fd, json_t **ret);
