#include "sched/jobs/upkeep.h"

#include "base/log.h"
#include "fs/volume/expiry.h"
#include "sched/jobs/errand.h"
#include "sched/jobs/seat.h"

void upkeep_note_use(const struct scheduler *scheduler, const char *id)
{
	AUTO(context_close) struct context *context = NULL;
	struct fault ignored;

	if (context_open(scheduler->options.volume, id, &context, &ignored) >= 0)
		context_note_use(context, &scheduler->context_defaults);
}

static int note_work(struct errand *errand)
{
	struct records *records = &errand->seat->records;

	if (records->store && !records->is_lost)
		context_note_use(records->context, &errand->scheduler->context_defaults);
	return 0;
}

static void upkeep_send(struct seat *seat, int (*work)(struct errand *), void (*done)(struct errand *))
{
	struct errand *errand;
	struct fault fault;

	if (seat->is_stateless || seat->scheduler->stopping)
		return;
	errand = errand_new_seated(sizeof(*errand), seat->scheduler, NULL, seat->id, &fault);
	if (errand)
		errand_send(errand, work, done);
}

void upkeep_note_jobs(struct scheduler *scheduler)
{
	LIST_EACH (seat, &scheduler->all_seats, struct seat, link) {
		if (seat->running_jobs > 0)
			upkeep_send(seat, note_work, NULL);
	}
}

/* It never takes a lease. Opening records that are open confirms theirs. */
static int prune_work(struct errand *errand)
{
	const struct config *config = errand->scheduler->options.config;
	struct records *records = &errand->seat->records;
	struct retention limits = {
		.min_age_ms = config->receipt_min_ms,
		.max_age_ms = config->receipt_max_days * 86400000,
		.count = config->receipt_max_count,
		.output_bytes = config->receipt_max_output_bytes,
	};
	int r;

	if (!records->store || records_open(records, 0, &errand->fault) < 0)
		return 0;
	r = store_prune(records->store, &limits, &errand->fault);
	if (r < 0)
		log_fault(&errand->fault);
	return r;
}

static void prune_done(struct errand *errand)
{
	if (errand->status > 0 && !errand->scheduler->stopping)
		errand_run(errand, prune_work, prune_done);
}

void upkeep_prune(struct seat *seat)
{
	upkeep_send(seat, prune_work, prune_done);
}
