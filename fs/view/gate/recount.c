#include "fs/view/gate/recount.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/guard.h"
#include "base/jsonx.h"
#include "base/thread.h"
#include "fs/view/common/actor.h"

/* What a walk is taken to cost. A measured time would follow the machine's load. */
#define LOCAL_US_PER_INODE 2
#define NETWORK_US_PER_INODE 200
#define TRIVIAL_US 1000

/* Walks get one part in this many of the time. */
#define TIME_SHARE 50
#define ALLOWANCE_MAX_US 100000
#define INTERVAL_MIN_US 500000
/* There, getting the other views to pause costs more than walking a small context. */
#define NETWORK_INTERVAL_MIN_US 10000000
/* Watches miss only a write through a hard link that lies outside the context. */
#define WATCHED_INTERVAL_US 5000000
#define ANSWER_WAIT_US 3000000

static const struct amount nothing;
static const struct usage_scan_bound unbounded;

static int64_t inode_cost_us(const struct reservation *reservation)
{
	return reservation->context->volume->is_local ? LOCAL_US_PER_INODE : NETWORK_US_PER_INODE;
}

static int64_t cost_us(const struct recount *recount)
{
	const struct reservation *reservation = recount->reservation;
	int64_t inodes =
		reservation->head.used.inodes < INT32_MAX ? reservation->head.used.inodes : INT32_MAX;

	return inodes * inode_cost_us(reservation);
}

static int64_t due_us(const struct recount *recount)
{
	int64_t interval_us = cost_us(recount) * TIME_SHARE;
	int64_t min_us =
		recount->reservation->context->volume->is_local ? INTERVAL_MIN_US : NETWORK_INTERVAL_MIN_US;

	if (!recount->walked_us)
		return 0;
	return recount->walked_us + (interval_us > min_us ? interval_us : min_us);
}

bool recount_is_recent(const struct recount *recount)
{
	return recount->walked_us && clock_steady_us() - recount->walked_us < WATCHED_INTERVAL_US;
}

/* Pays for a walk, if that leaves at least reserve_us. */
static bool afford(struct recount *recount, int64_t reserve_us)
{
	int64_t now_us = clock_steady_us();

	recount->allowance_us += (now_us - recount->allowance_at_us) / TIME_SHARE;
	recount->allowance_at_us = now_us;
	if (recount->allowance_us > ALLOWANCE_MAX_US)
		recount->allowance_us = ALLOWANCE_MAX_US;
	if (recount->allowance_us - cost_us(recount) < reserve_us)
		return false;
	recount->allowance_us -= cost_us(recount);
	return true;
}

static int refresh(struct reservation *reservation)
{
	return reservation_visit(reservation, reservation->state, nothing);
}

static bool others_are_changing(const struct reservation *reservation)
{
	return usage_file_count_others(reservation->usage_file, SLOT_CHANGING, USAGE_ANY_ROUND) > 0;
}

/* The quota store as a walk found it when it set out. */
struct outset {
	uint64_t round, activity;
	bool was_quiet;
};

static void record(struct reservation *reservation, const struct outset *outset, struct amount found)
{
	int64_t deadline_us = clock_steady_us() + ANSWER_WAIT_US;

	while (reservation_begin(reservation) == 0) {
		struct usage_file *usage_file = reservation->usage_file;
		const struct usage_head *head = &usage_file->page.head;
		bool is_quiet = outset->was_quiet && head->activity == outset->activity;
		bool is_answered = !usage_file_count_others(usage_file, SLOT_HOLDING, outset->round);
		bool could_lower = head->is_stale || !amount_fits(head->used, found);
		bool waits = is_quiet && !is_answered && could_lower && clock_steady_us() < deadline_us;

		usage_file_record_count(usage_file, found, is_quiet && is_answered);
		if (reservation_commit(reservation, reservation->state, nothing) < 0 || !waits)
			return;
		reservation_sleep(reservation);
	}
}

static void want(struct recount *recount)
{
	if (!recount->is_wanted)
		pthread_cond_broadcast(&recount->reservation->woken);
	recount->is_wanted = true;
}

/* One that reaches its bound records nothing, and leaves the count to the background. */
static void walk(struct recount *recount, struct usage_scan_bound bound)
{
	struct reservation *reservation = recount->reservation;
	AUTO(json_decref) json_t *extras = json_incref(recount->extras);
	struct outset outset;
	struct amount found;
	int r;

	recount->is_unchecked = recount->is_suspect = recount->is_wanted = false;
	recount->walked_us = clock_steady_us();
	if (reservation_begin(reservation) < 0)
		return;
	outset.round = ++reservation->usage_file->page.head.round;
	if (reservation_commit(reservation, reservation->state, nothing) < 0)
		return;
	outset.activity = reservation->head.activity;
	outset.was_quiet = reservation->state != SLOT_CHANGING && !others_are_changing(reservation);
	recount->walks++;
	pthread_mutex_unlock(&reservation->lock);
	r = usage_scan_bounded(reservation->context, extras, bound, &found);
	outset.was_quiet &= r == 0;
	pthread_mutex_lock(&reservation->lock);
	if (r == -ECANCELED)
		want(recount);
	else
		record(reservation, &outset, found);
	recount->walks--;
	recount->walked_us = r == -ECANCELED ? 0 : clock_steady_us();
	pthread_cond_broadcast(&reservation->woken);
}

/* A process can't be killed while it waits for the view, so its job's end must not wait for the count. */
static struct usage_scan_bound bound_of_request(void)
{
	const struct actor *actor = actor_current();

	return (struct usage_scan_bound){ .gives_up = actor ? &actor->is_aborted : NULL };
}

static void walk_paused(struct recount *recount)
{
	reservation_pause(recount->reservation);
	walk(recount, bound_of_request());
	reservation_resume(recount->reservation);
}

/* Stops the changes of every view that answers in time. */
static void quiet_begin(struct recount *recount)
{
	struct reservation *reservation = recount->reservation;
	int64_t deadline_us;

	while (recount->is_pausing)
		reservation_sleep(reservation);
	recount->is_pausing = true;
	reservation_pause(reservation);
	deadline_us = clock_steady_us() + ANSWER_WAIT_US + cost_us(recount);
	while (usage_file_set_pause(reservation->usage_file, true) == -EAGAIN &&
	       clock_steady_us() < deadline_us)
		reservation_sleep(reservation);
	deadline_us = clock_steady_us() + ANSWER_WAIT_US;
	while (refresh(reservation) == 0 && others_are_changing(reservation) &&
	       clock_steady_us() < deadline_us)
		reservation_sleep(reservation);
}

static void quiet_end(struct recount *recount)
{
	usage_file_set_pause(recount->reservation->usage_file, false);
	recount->is_pausing = false;
	reservation_resume(recount->reservation);
}

void recount_catch_up(struct recount *recount)
{
	struct reservation *reservation = recount->reservation;

	if (!recount->is_unchecked || refresh(reservation) < 0)
		return;
	if (!reservation->head.is_counted ||
	    ((recount->is_suspect || cost_us(recount) <= TRIVIAL_US) && afford(recount, 0)))
		walk_paused(recount);
	else
		want(recount);
	recount->is_unchecked = false;
}

static bool fits(struct reservation *reservation, struct amount need)
{
	return reservation_visit(reservation, SLOT_CHANGING, need) == 0 &&
	       amount_fits(need, reservation->available);
}

/* Whether the quota store would have room if no view had a slice. */
static bool would_fit(const struct reservation *reservation, struct amount need)
{
	struct amount total = amount_add(reservation->head.used, need);

	return reservation->head.is_counted &&
	       (!need.bytes || reservation->limits.bytes <= 0 || total.bytes <= reservation->limits.bytes) &&
	       (!need.inodes || reservation->limits.inodes <= 0 ||
		total.inodes <= reservation->limits.inodes);
}

bool recount_make_room(struct recount *recount, struct amount need)
{
	struct reservation *reservation = recount->reservation;
	bool is_in_doubt = recount->is_wanted || recount->is_suspect ||
			   clock_steady_us() >= due_us(recount) || afford(recount, 0);
	bool has_room;

	if (!is_in_doubt && reservation->head.is_counted && !reservation->head.is_stale &&
	    reservation->is_alone && !would_fit(reservation, need))
		return false;
	quiet_begin(recount);
	if (!would_fit(reservation, need) &&
	    (is_in_doubt || reservation->head.is_stale || !reservation->head.is_counted))
		walk(recount, bound_of_request());
	has_room = fits(reservation, need);
	quiet_end(recount);
	return has_room;
}

static void notice(struct recount *recount)
{
	struct reservation *reservation = recount->reservation;

	reservation->owes_notice = false;
	recount->notice_due_us = 0;
	pthread_mutex_unlock(&reservation->lock);
	quota_store_tell(reservation->context);
	pthread_mutex_lock(&reservation->lock);
}

void recount_settle(struct recount *recount, bool tells_now)
{
	struct reservation *reservation = recount->reservation;
	/* The last count, if there was one, says nothing of what a direct writer has added since. */
	struct usage_scan_bound bound = { .inodes = ALLOWANCE_MAX_US / inode_cost_us(reservation) };

	reservation_pause(reservation);
	if (recount->is_suspect && !reservation->usage_file)
		refresh(reservation);
	if (reservation->usage_file && !others_are_changing(reservation) &&
	    ((!reservation->head.is_counted && !recount->walks) ||
	     (reservation->head.is_stale && cost_us(recount) <= ALLOWANCE_MAX_US) ||
	     (recount->is_suspect && afford(recount, ALLOWANCE_MAX_US / 2))))
		walk(recount, bound);
	reservation_resume(reservation);
	if (recount->is_unchecked || reservation->head.is_stale)
		want(recount);
	if (reservation->owes_notice && tells_now)
		notice(recount);
	else if (reservation->owes_notice && !recount->notice_due_us)
		pthread_cond_broadcast(&reservation->woken);
}

static void walk_in_background(struct recount *recount)
{
	struct reservation *reservation = recount->reservation;
	bool was_stale = reservation->head.is_stale;

	/* Busy views would otherwise keep each other's deletions from ever being credited. */
	if (was_stale && cost_us(recount) <= ALLOWANCE_MAX_US) {
		quiet_begin(recount);
		walk(recount, unbounded);
		quiet_end(recount);
	} else {
		walk(recount, unbounded);
	}
}

/* Once for each burst of changes, so that a count that can't be exact is not repeated for ever. */
static int64_t walk_due_us(const struct recount *recount, bool is_news)
{
	const struct reservation *reservation = recount->reservation;

	if (recount->walks)
		return INT64_MAX;
	if (recount->is_wanted || (is_news && reservation->head.is_stale))
		return due_us(recount);
	/* A burst that goes on may miss a direct writer. Its start has looked for those. */
	if (is_news && reservation->state == SLOT_CHANGING && !recount->is_exclusive)
		return MAX(due_us(recount), reservation->changing_since_us + INTERVAL_MIN_US);
	return INT64_MAX;
}

/* Not at once: most jobs and file calls end before that, and often with the figure that they began with. */
static int64_t notice_due_us(struct recount *recount)
{
	if (recount->reservation->owes_notice && !recount->notice_due_us)
		recount->notice_due_us = clock_steady_us() + INTERVAL_MIN_US;
	return recount->notice_due_us ?: INT64_MAX;
}

static void *background_run(void *data)
{
	struct recount *recount = data;
	struct reservation *reservation = recount->reservation;
	uint64_t walked_activity = 0;
	GUARD(&reservation->lock);

	for (;;) {
		int64_t walk_us = walk_due_us(recount, reservation->head.activity != walked_activity);
		int64_t notice_us = notice_due_us(recount);
		int64_t now_us = clock_steady_us();

		if (now_us >= notice_us) {
			notice(recount);
		} else if (now_us >= walk_us) {
			walked_activity = reservation->head.activity;
			walk_in_background(recount);
		} else if (walk_us == INT64_MAX && notice_us == INT64_MAX) {
			pthread_cond_wait(&reservation->woken, &reservation->lock);
		} else {
			thread_wait(&reservation->woken, &reservation->lock,
				    walk_us < notice_us ? walk_us : notice_us);
		}
	}
	return NULL;
}

int recount_start(struct recount *recount, struct reservation *reservation)
{
	recount->reservation = reservation;
	recount->is_unchecked = recount->is_suspect = true;
	recount->allowance_us = ALLOWANCE_MAX_US;
	recount->allowance_at_us = clock_steady_us();
	return thread_start(background_run, recount, 0);
}
