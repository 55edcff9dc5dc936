#include "sched/jobs/pack-errand.h"

#include <stdio.h>

#include "base/jsonx.h"
#include "fs/volume/ledger.h"
#include "sched/jobs/seat.h"

#define TICK_MS 100

static void pack_errand_show(const struct pack_errand *pack, struct caller *caller)
{
	json_int_t done = pack->progress.done >> 20, total = pack->progress.total >> 20;
	AUTO(json_decref)
	json_t *progress = json_pack("{s:s, s:I, s:I}", "step", pack->step, "done", done, "total",
				     total < done ? done : total);

	if (progress && caller->methods->backlog(caller) == 0)
		caller->methods->progress(caller, progress);
}

static void pack_errand_tick(void *data)
{
	struct pack_errand *pack = data;
	struct errand *errand = &pack->errand;

	if (pack->gives_up(pack) || errand->scheduler->stopping)
		pack->progress.gives_up = true;
	/* Over HTTP, a download takes progress for its file's description. */
	if (errand->caller && errand->caller->principal.role == ROLE_SOCKET)
		pack_errand_show(pack, errand->caller);
	loop_timer_start(&pack->timer, errand->scheduler->options.loop, TICK_MS, pack_errand_tick, pack);
}

void pack_errand_watch(struct pack_errand *pack, const char *step, bool (*gives_up)(struct pack_errand *pack))
{
	pack->step = step;
	pack->gives_up = gives_up;
	loop_timer_start(&pack->timer, pack->errand.scheduler->options.loop, TICK_MS, pack_errand_tick, pack);
}

void pack_errand_unwatch(struct pack_errand *pack)
{
	loop_timer_stop(&pack->timer);
}

struct pack_request pack_errand_request(const struct pack_errand *pack, enum pack_op op)
{
	struct pack_request request = { .op = op,
					.archive_fd = -1,
					.files_fd = -1,
					.state_fd = -1,
					.is_local = pack->errand.scheduler->options.volume->is_local };

	snprintf(request.context_id, sizeof(request.context_id), "%s", pack->errand.context);
	return request;
}

int pack_errand_write(struct pack_errand *pack, enum pack_op op, int archive_fd, json_t **ret)
{
	struct records *records = &pack->errand.seat->records;
	struct pack_request request = pack_errand_request(pack, op);
	struct fault *fault = &pack->errand.fault;
	struct usage usage;
	int r;

	if (ledger_read(records->context->volume, records->id, &usage, fault) < 0)
		return fault->code;
	request.archive_fd = archive_fd;
	request.files_fd = records->context->fd;
	request.state_fd = records->context->state_fd;
	request.total_bytes = amount_clamp(usage.bytes);
	r = records_close_store(records, fault);
	if (r >= 0)
		r = pack_call(&request, &pack->progress, ret, fault);
	records_close(records);
	return r;
}
