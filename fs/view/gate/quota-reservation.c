#include "fs/view/gate/quota-reservation.h"

#include "base/clock.h"
#include "base/guard.h"
#include "base/thread.h"

#define TICK_LOCAL_US 25000
/* There a report is several round trips, during which no change is admitted. */
#define TICK_NETWORK_US 400000
#define REPORT_NETWORK_US 4000000
#define TICK_MAX_US 700000
#define POLL_LOCAL_US 5000
#define POLL_NETWORK_US 100000
/* Going on regardless is safe: it only keeps that count from lowering the usage. */
#define PAUSE_WAIT_US 30000000

/* Beyond its need, a view takes this share of the room that is left, up to a cap. */
#define SLICE_SHARE 8
#define SLICE_BYTES_MAX (64LL * 1024 * 1024)
#define SLICE_INODES_MAX 4096

static const struct amount nothing;

void reservation_sleep(struct reservation *reservation)
{
	pthread_mutex_unlock(&reservation->lock);
	usleep(reservation->context->volume->is_local ? POLL_LOCAL_US : POLL_NETWORK_US);
	pthread_mutex_lock(&reservation->lock);
}

static void report(struct reservation *reservation, struct usage_head *head)
{
	bool was_alone = reservation->is_alone && head->joins == reservation->head.joins;
	bool was_only_writer = reservation->is_only_writer && head->activity == reservation->head.activity;

	head->used = amount_add(head->used, reservation->grown);
	if (was_alone)
		head->used = amount_sub(head->used, reservation->freed);
	if (reservation->is_unsure || (!was_alone && !amount_is_zero(reservation->freed)) ||
	    (!was_only_writer && reservation->was_changed))
		head->is_stale = true;
	if (reservation->was_changed)
		head->activity++;
}

int reservation_begin(struct reservation *reservation)
{
	struct fault fault;
	int r = reservation->usage_file ? 0 : usage_file_open(reservation->context, &reservation->usage_file);
	int limits_result;

	if (r == 0)
		r = usage_file_begin(reservation->usage_file);
	if (r == -EIO && reservation->usage_file &&
	    usage_file_reopen(reservation->usage_file, reservation->context) == 0) {
		reservation->is_alone = reservation->is_only_writer = false;
		r = usage_file_begin(reservation->usage_file);
	}
	/* After the page, so that whoever answers a round knows the limits that were set before it. */
	limits_result = quota_store_update_limits(reservation->context, &reservation->limits,
						  &reservation->limits_version, &fault);
	if (r == 0 && limits_result < 0) {
		usage_file_commit(reservation->usage_file);
		r = -EIO;
	}
	if (r < 0) {
		reservation->available = nothing;
		reservation->is_alone = reservation->is_only_writer = false;
		return r;
	}
	report(reservation, &reservation->usage_file->page.head);
	return 0;
}

static int64_t slice_size(int64_t limit, int64_t taken, int64_t need, int64_t cap, bool is_counted)
{
	int64_t room = is_counted ? amount_clamp(limit - taken) : 0, extra;

	if (limit <= 0)
		return amount_clamp(need + cap);
	if (need > room)
		return 0;
	extra = (room - need) / SLICE_SHARE;
	return need + (extra < cap ? extra : cap);
}

static void take_slice(struct reservation *reservation, struct slot *slot, struct amount need)
{
	const struct usage_head *head = &reservation->usage_file->page.head;
	struct amount taken = amount_add(head->used, usage_file_slices(reservation->usage_file));

	reservation->available.bytes = slice_size(reservation->limits.bytes, taken.bytes, need.bytes,
						  SLICE_BYTES_MAX, head->is_counted);
	reservation->available.inodes = slice_size(reservation->limits.inodes, taken.inodes, need.inodes,
						   SLICE_INODES_MAX, head->is_counted);
	slot->slice = amount_add(reservation->held, reservation->available);
}

static int fill_slot(struct reservation *reservation, enum slot_state state, struct amount need)
{
	struct usage_file *usage_file = reservation->usage_file;
	struct usage_head *head = &usage_file->page.head;
	struct slot *slot;
	int r = usage_file_take_slot(usage_file);

	if (r < 0)
		return r;
	slot = &usage_file->page.slots[usage_file->slot];
	if (state == SLOT_CHANGING && slot->state != SLOT_CHANGING) {
		head->activity++;
		reservation->period++;
		reservation->changing_since_us = clock_steady_us();
	}
	if (reservation->round != head->round || slot->state == SLOT_FREE)
		reservation->orphans = open_files_find_orphans(&reservation->files);
	reservation->round = head->round;
	*slot = (struct slot){ state, head->round, reservation->held, reservation->orphans };
	if (state == SLOT_CHANGING)
		take_slice(reservation, slot, need);
	return 0;
}

int reservation_commit(struct reservation *reservation, enum slot_state state, struct amount need)
{
	struct usage_file *usage_file = reservation->usage_file;
	int r = 0, committed;

	reservation->available = nothing;
	if (state != SLOT_CHANGING)
		state = list_is_empty(&reservation->files.all) ? SLOT_FREE : SLOT_HOLDING;
	if (state == SLOT_FREE)
		usage_file_free_slot(usage_file);
	else
		r = fill_slot(reservation, state, need);
	committed = usage_file_commit(usage_file);
	if (committed < 0) {
		reservation->available = nothing;
		reservation->is_alone = reservation->is_only_writer = false;
		return committed;
	}
	reservation->owes_notice |= usage_file->page.head.used.bytes != usage_file->before.head.used.bytes;
	reservation->head = usage_file->page.head;
	reservation->visited_us = clock_steady_us();
	reservation->is_alone = r == 0 && state != SLOT_FREE &&
				!usage_file_count_others(usage_file, SLOT_HOLDING, USAGE_ANY_ROUND);
	reservation->is_only_writer =
		r == 0 && !usage_file_count_others(usage_file, SLOT_CHANGING, USAGE_ANY_ROUND);
	reservation->grown = reservation->freed = nothing;
	reservation->was_changed = reservation->is_unsure = false;
	if (r == 0 && state > reservation->state)
		pthread_cond_broadcast(&reservation->woken);
	if (r == 0)
		reservation->state = state;
	return r;
}

int reservation_visit(struct reservation *reservation, enum slot_state state, struct amount need)
{
	int r = reservation_begin(reservation);

	return r < 0 ? r : reservation_commit(reservation, state, need);
}

/* False while another view asks for quiet. A quota store that fails stops only growth, in
 * reservation_reserve. */
static bool start_changing(struct reservation *reservation, bool is_patient)
{
	bool waits;

	if (reservation_begin(reservation) < 0)
		return true;
	waits = is_patient && usage_file_is_paused(reservation->usage_file);
	reservation_commit(reservation, waits ? SLOT_HOLDING : SLOT_CHANGING, nothing);
	return !waits;
}

void reservation_admit(struct reservation *reservation)
{
	int64_t deadline_us = 0;

	for (;;) {
		while (reservation->pauses)
			pthread_cond_wait(&reservation->drained, &reservation->lock);
		if (reservation->state == SLOT_CHANGING)
			break;
		deadline_us = deadline_us ? deadline_us : clock_steady_us() + PAUSE_WAIT_US;
		if (start_changing(reservation, clock_steady_us() < deadline_us))
			break;
		reservation_sleep(reservation);
	}
	reservation->in_flight++;
	reservation->was_used = true;
}

void reservation_dismiss(struct reservation *reservation)
{
	if (--reservation->in_flight == 0 && reservation->pauses)
		pthread_cond_broadcast(&reservation->drained);
}

int reservation_reserve(struct reservation *reservation, struct amount need)
{
	if (!amount_fits(need, reservation->available)) {
		int r = reservation_visit(reservation, SLOT_CHANGING, need);

		if (r < 0 && (r == -EIO || reservation->limits.bytes > 0 || reservation->limits.inodes > 0))
			return r;
		if (r == 0 && !amount_fits(need, reservation->available))
			return -EDQUOT;
	}
	reservation->available = amount_sub(reservation->available, need);
	reservation->held = amount_add(reservation->held, need);
	return 0;
}

void reservation_hold(struct reservation *reservation)
{
	if (reservation->state == SLOT_FREE)
		reservation_visit(reservation, SLOT_HOLDING, nothing);
}

void reservation_pause(struct reservation *reservation)
{
	reservation->pauses++;
	while (reservation->in_flight)
		pthread_cond_wait(&reservation->drained, &reservation->lock);
	if (reservation->backlog.exists()) {
		pthread_mutex_unlock(&reservation->lock);
		reservation->backlog.flush();
		pthread_mutex_lock(&reservation->lock);
	}
	if (reservation->state == SLOT_CHANGING && !reservation->context->volume->is_local)
		open_files_write_back(&reservation->files, reservation->period);
	if (reservation->state != SLOT_FREE || reservation->was_changed)
		reservation_visit(reservation, SLOT_HOLDING, nothing);
}

void reservation_resume(struct reservation *reservation)
{
	if (--reservation->pauses == 0)
		pthread_cond_broadcast(&reservation->drained);
}

/* The slice covers growth, and what is freed only leaves the usage too high. So a report can wait until
 * someone else uses the quota store. */
static bool report_can_wait(const struct reservation *reservation)
{
	return !reservation->context->volume->is_local && reservation->is_alone && !reservation->is_unsure &&
	       clock_steady_us() - reservation->visited_us < REPORT_NETWORK_US &&
	       !usage_file_has_news(reservation->usage_file);
}

static void tick(struct reservation *reservation)
{
	bool goes_on = reservation->state == SLOT_CHANGING &&
		       (reservation->was_used || reservation->in_flight || reservation->backlog.exists()) &&
		       !usage_file_is_paused(reservation->usage_file);

	reservation->was_used = false;
	if (!goes_on) {
		reservation_pause(reservation);
		reservation_resume(reservation);
	} else if (!report_can_wait(reservation)) {
		reservation_visit(reservation, SLOT_CHANGING, nothing);
	}
	if (reservation->owes_notice || reservation->head.is_stale || goes_on)
		pthread_cond_broadcast(&reservation->woken);
}

/* Reports while the view has a slot, ever less often while nothing happens. Without one it has no timer. */
static void *reporter_run(void *data)
{
	struct reservation *reservation = data;
	GUARD(&reservation->lock);
	int64_t min_us = reservation->context->volume->is_local ? TICK_LOCAL_US : TICK_NETWORK_US;
	int64_t interval_us = min_us;
	uint64_t last_news = 0;

	for (;;) {
		uint64_t news = reservation->head.activity + reservation->head.round;
		enum slot_state state = reservation->state;
		int64_t due_us;

		if (state == SLOT_FREE) {
			pthread_cond_wait(&reservation->woken, &reservation->lock);
			continue;
		}
		interval_us = state == SLOT_CHANGING || news != last_news ? min_us : interval_us * 3 / 2;
		interval_us = interval_us < TICK_MAX_US ? interval_us : TICK_MAX_US;
		last_news = news;
		due_us = clock_steady_us() + interval_us;
		while (reservation->state <= state && clock_steady_us() < due_us)
			thread_wait(&reservation->woken, &reservation->lock, due_us);
		if (reservation->state <= state && reservation->state != SLOT_FREE)
			tick(reservation);
	}
	return NULL;
}

int reservation_start(struct reservation *reservation, struct context *context,
		      struct backlog_methods backlog)
{
	reservation->context = context;
	reservation->backlog = backlog;
	pthread_mutex_init(&reservation->lock, NULL);
	pthread_cond_init(&reservation->drained, NULL);
	pthread_cond_init(&reservation->woken, NULL);
	list_init(&reservation->files.all);
	return thread_start(reporter_run, reservation, 0);
}
