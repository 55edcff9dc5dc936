#include "fs/view/account.h"

#include "base/clock.h"
#include "fs/view/guard.h"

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

void account_wait(struct account *account, pthread_cond_t *condition, int64_t until_us)
{
	struct timespec until = { .tv_sec = until_us / 1000000, .tv_nsec = until_us % 1000000 * 1000 };

	pthread_cond_clockwait(condition, &account->lock, CLOCK_MONOTONIC, &until);
}

void account_sleep(struct account *account)
{
	pthread_mutex_unlock(&account->lock);
	usleep(account->context->volume->is_local ? POLL_LOCAL_US : POLL_NETWORK_US);
	pthread_mutex_lock(&account->lock);
}

static void report(struct account *account, struct book_head *head)
{
	bool was_alone = account->is_alone && head->joins == account->head.joins;
	bool was_only_writer = account->is_only_writer && head->activity == account->head.activity;

	head->used = amount_add(head->used, account->grown);
	if (was_alone)
		head->used = amount_sub(head->used, account->freed);
	if (account->is_unsure || (!was_alone && !amount_is_zero(account->freed)) ||
	    (!was_only_writer && account->was_changed))
		head->is_stale = true;
	if (account->was_changed)
		head->activity++;
}

int account_begin(struct account *account)
{
	struct fault fault;
	int r = account->book ? 0 : book_open(account->context, &account->book);
	int limits_result;

	if (r == 0)
		r = book_begin(account->book);
	/* After the page, so that whoever answers a round knows the limits that were set before it. */
	limits_result = ledger_read_limits(account->context, &account->limits, &fault);
	if (r == 0 && limits_result < 0) {
		book_commit(account->book);
		r = -EIO;
	}
	if (r < 0) {
		account->available = nothing;
		account->is_alone = account->is_only_writer = false;
		return r;
	}
	report(account, &account->book->page.head);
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

static void take_slice(struct account *account, struct slot *slot, struct amount need)
{
	const struct book_head *head = &account->book->page.head;
	struct amount taken = amount_add(head->used, book_slices(account->book));

	account->available.bytes =
		slice_size(account->limits.bytes, taken.bytes, need.bytes, SLICE_BYTES_MAX, head->is_counted);
	account->available.inodes = slice_size(account->limits.inodes, taken.inodes, need.inodes,
					       SLICE_INODES_MAX, head->is_counted);
	slot->slice = amount_add(account->held, account->available);
}

static int fill_slot(struct account *account, enum slot_state state, struct amount need)
{
	struct book *book = account->book;
	struct book_head *head = &book->page.head;
	struct slot *slot;
	int r = book_take_slot(book);

	if (r < 0)
		return r;
	slot = &book->page.slots[book->slot];
	if (state == SLOT_CHANGING && slot->state != SLOT_CHANGING) {
		head->activity++;
		account->period++;
	}
	if (account->round != head->round || slot->state == SLOT_FREE)
		account->orphans = open_files_find_orphans(&account->files);
	account->round = head->round;
	*slot = (struct slot){ state, head->round, account->held, account->orphans };
	if (state == SLOT_CHANGING)
		take_slice(account, slot, need);
	return 0;
}

int account_commit(struct account *account, enum slot_state state, struct amount need)
{
	struct book *book = account->book;
	int r = 0, committed;

	account->available = nothing;
	if (state != SLOT_CHANGING)
		state = list_is_empty(&account->files.all) ? SLOT_FREE : SLOT_HOLDING;
	if (state == SLOT_FREE)
		book_free_slot(book);
	else
		r = fill_slot(account, state, need);
	committed = book_commit(book);
	if (committed < 0) {
		account->available = nothing;
		account->is_alone = account->is_only_writer = false;
		return committed;
	}
	account->owes_notice |= book->page.head.used.bytes != book->before.head.used.bytes;
	account->head = book->page.head;
	account->visited_us = clock_steady_us();
	account->is_alone =
		r == 0 && state != SLOT_FREE && !book_count_others(book, SLOT_HOLDING, BOOK_ANY_ROUND);
	account->is_only_writer = r == 0 && !book_count_others(book, SLOT_CHANGING, BOOK_ANY_ROUND);
	account->grown = account->freed = nothing;
	account->was_changed = account->is_unsure = false;
	if (r == 0 && state > account->state)
		pthread_cond_broadcast(&account->woken);
	if (r == 0)
		account->state = state;
	return r;
}

int account_visit(struct account *account, enum slot_state state, struct amount need)
{
	int r = account_begin(account);

	return r < 0 ? r : account_commit(account, state, need);
}

/* False while another view asks for quiet. A ledger that fails stops only growth, in account_reserve. */
static bool start_changing(struct account *account, bool is_patient)
{
	bool waits;

	if (account_begin(account) < 0)
		return true;
	waits = is_patient && book_is_paused(account->book);
	account_commit(account, waits ? SLOT_HOLDING : SLOT_CHANGING, nothing);
	return !waits;
}

void account_admit(struct account *account)
{
	int64_t deadline_us = 0;

	for (;;) {
		while (account->pauses)
			pthread_cond_wait(&account->drained, &account->lock);
		if (account->state == SLOT_CHANGING)
			break;
		deadline_us = deadline_us ? deadline_us : clock_steady_us() + PAUSE_WAIT_US;
		if (start_changing(account, clock_steady_us() < deadline_us))
			break;
		account_sleep(account);
	}
	account->in_flight++;
	account->was_used = true;
}

void account_dismiss(struct account *account)
{
	if (--account->in_flight == 0 && account->pauses)
		pthread_cond_broadcast(&account->drained);
}

int account_reserve(struct account *account, struct amount need)
{
	if (!amount_fits(need, account->available)) {
		int r = account_visit(account, SLOT_CHANGING, need);

		if (r < 0 && (r == -EIO || account->limits.bytes > 0 || account->limits.inodes > 0))
			return r;
		if (r == 0 && !amount_fits(need, account->available))
			return -EDQUOT;
	}
	account->available = amount_sub(account->available, need);
	account->held = amount_add(account->held, need);
	return 0;
}

void account_hold(struct account *account)
{
	if (account->state == SLOT_FREE)
		account_visit(account, SLOT_HOLDING, nothing);
}

void account_pause(struct account *account)
{
	account->pauses++;
	while (account->in_flight)
		pthread_cond_wait(&account->drained, &account->lock);
	if (account->state == SLOT_CHANGING && !account->context->volume->is_local)
		open_files_write_back(&account->files, account->period);
	if (account->state != SLOT_FREE || account->was_changed)
		account_visit(account, SLOT_HOLDING, nothing);
}

void account_resume(struct account *account)
{
	if (--account->pauses == 0)
		pthread_cond_broadcast(&account->drained);
}

/* Growth is covered by the slice, so its report can wait until someone else uses the ledger. */
static bool report_can_wait(const struct account *account)
{
	return !account->context->volume->is_local && account->is_alone && !account->is_unsure &&
	       amount_is_zero(account->freed) &&
	       clock_steady_us() - account->visited_us < REPORT_NETWORK_US && !book_has_news(account->book);
}

static void tick(struct account *account)
{
	bool goes_on = account->state == SLOT_CHANGING && (account->was_used || account->in_flight) &&
		       !book_is_paused(account->book);

	account->was_used = false;
	if (!goes_on) {
		account_pause(account);
		account_resume(account);
	} else if (!report_can_wait(account)) {
		account_visit(account, SLOT_CHANGING, nothing);
	}
	if (account->owes_notice || account->head.is_stale || goes_on)
		pthread_cond_broadcast(&account->woken);
}

/* Reports while the view has a slot, ever less often while nothing happens. Without one it has no timer. */
static void *reporter_run(void *data)
{
	struct account *account = data;
	GUARD(&account->lock);
	int64_t min_us = account->context->volume->is_local ? TICK_LOCAL_US : TICK_NETWORK_US;
	int64_t interval_us = min_us;
	uint64_t last_news = 0;

	for (;;) {
		uint64_t news = account->head.activity + account->head.round;
		enum slot_state state = account->state;
		int64_t due_us;

		if (state == SLOT_FREE) {
			pthread_cond_wait(&account->woken, &account->lock);
			continue;
		}
		interval_us = state == SLOT_CHANGING || news != last_news ? min_us : interval_us * 3 / 2;
		interval_us = interval_us < TICK_MAX_US ? interval_us : TICK_MAX_US;
		last_news = news;
		due_us = clock_steady_us() + interval_us;
		while (account->state <= state && clock_steady_us() < due_us)
			account_wait(account, &account->woken, due_us);
		if (account->state <= state && account->state != SLOT_FREE)
			tick(account);
	}
	return NULL;
}

int account_start(struct account *account, struct context *context)
{
	pthread_t thread;
	int r;

	account->context = context;
	pthread_mutex_init(&account->lock, NULL);
	pthread_cond_init(&account->drained, NULL);
	pthread_cond_init(&account->woken, NULL);
	list_init(&account->files.all);
	r = pthread_create(&thread, NULL, reporter_run, account);
	return -(r ? r : pthread_detach(thread));
}
