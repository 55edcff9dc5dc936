#include "fs/view/recount.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/view/guard.h"

#define USAGE_KEY "disk_usage_bytes"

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
#define ANSWER_WAIT_US 3000000

static const struct amount nothing;

static int64_t cost_us(const struct recount *recount)
{
	const struct account *account = recount->account;
	int64_t inodes = account->head.used.inodes < INT32_MAX ? account->head.used.inodes : INT32_MAX;

	return inodes * (account->context->volume->is_local ? LOCAL_US_PER_INODE : NETWORK_US_PER_INODE);
}

static int64_t due_us(const struct recount *recount)
{
	int64_t interval_us = cost_us(recount) * TIME_SHARE;
	int64_t min_us =
		recount->account->context->volume->is_local ? INTERVAL_MIN_US : NETWORK_INTERVAL_MIN_US;

	if (!recount->walked_us)
		return 0;
	return recount->walked_us + (interval_us > min_us ? interval_us : min_us);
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

static int refresh(struct account *account)
{
	return account_visit(account, account->state, nothing);
}

static bool others_are_changing(const struct account *account)
{
	return book_count_others(account->book, SLOT_CHANGING, BOOK_ANY_ROUND) > 0;
}

/* The ledger as a walk found it when it set out. */
struct outset {
	uint64_t round, activity;
	bool was_quiet;
};

static void record(struct account *account, const struct outset *outset, struct amount found)
{
	int64_t deadline_us = clock_steady_us() + ANSWER_WAIT_US;

	while (account_begin(account) == 0) {
		struct book *book = account->book;
		const struct book_head *head = &book->page.head;
		bool is_quiet = outset->was_quiet && head->activity == outset->activity;
		bool is_answered = !book_count_others(book, SLOT_HOLDING, outset->round);
		bool could_lower = head->is_stale || !amount_fits(head->used, found);
		bool waits = is_quiet && !is_answered && could_lower && clock_steady_us() < deadline_us;

		book_record_count(book, found, is_quiet && is_answered);
		if (account_commit(account, account->state, nothing) < 0 || !waits)
			return;
		account_sleep(account);
	}
}

static void walk(struct recount *recount)
{
	struct account *account = recount->account;
	AUTO(json_decref) json_t *extras = json_incref(recount->extras);
	struct outset outset;
	struct amount found;

	recount->is_unchecked = recount->is_suspect = recount->is_wanted = false;
	recount->walked_us = clock_steady_us();
	if (account_begin(account) < 0)
		return;
	outset.round = ++account->book->page.head.round;
	if (account_commit(account, account->state, nothing) < 0)
		return;
	outset.activity = account->head.activity;
	outset.was_quiet = account->state != SLOT_CHANGING && !others_are_changing(account);
	recount->walks++;
	pthread_mutex_unlock(&account->lock);
	if (tally_context(account->context, extras, &found) < 0)
		outset.was_quiet = false;
	pthread_mutex_lock(&account->lock);
	record(account, &outset, found);
	recount->walks--;
	recount->walked_us = clock_steady_us();
	pthread_cond_broadcast(&account->woken);
}

static void walk_paused(struct recount *recount)
{
	account_pause(recount->account);
	walk(recount);
	account_resume(recount->account);
}

/* Stops the changes of every view that answers in time. */
static void quiet_begin(struct recount *recount)
{
	struct account *account = recount->account;
	int64_t deadline_us;

	while (recount->is_pausing)
		account_sleep(account);
	recount->is_pausing = true;
	account_pause(account);
	deadline_us = clock_steady_us() + ANSWER_WAIT_US + cost_us(recount);
	while (book_set_pause(account->book, true) == -EAGAIN && clock_steady_us() < deadline_us)
		account_sleep(account);
	deadline_us = clock_steady_us() + ANSWER_WAIT_US;
	while (refresh(account) == 0 && others_are_changing(account) && clock_steady_us() < deadline_us)
		account_sleep(account);
}

static void quiet_end(struct recount *recount)
{
	book_set_pause(recount->account->book, false);
	recount->is_pausing = false;
	account_resume(recount->account);
}

static void want(struct recount *recount)
{
	if (!recount->is_wanted)
		pthread_cond_broadcast(&recount->account->woken);
	recount->is_wanted = true;
}

void recount_catch_up(struct recount *recount)
{
	struct account *account = recount->account;

	if (!recount->is_unchecked || refresh(account) < 0)
		return;
	if (!account->head.is_counted ||
	    ((recount->is_suspect || cost_us(recount) <= TRIVIAL_US) && afford(recount, 0)))
		walk_paused(recount);
	else
		want(recount);
	recount->is_unchecked = false;
}

static bool fits(struct account *account, struct amount need)
{
	return account_visit(account, SLOT_CHANGING, need) == 0 && amount_fits(need, account->available);
}

/* Whether the ledger would have room if no view had a slice. */
static bool would_fit(const struct account *account, struct amount need)
{
	struct amount total = amount_add(account->head.used, need);

	return account->head.is_counted &&
	       (!need.bytes || account->limits.bytes <= 0 || total.bytes <= account->limits.bytes) &&
	       (!need.inodes || account->limits.inodes <= 0 || total.inodes <= account->limits.inodes);
}

bool recount_make_room(struct recount *recount, struct amount need)
{
	struct account *account = recount->account;
	bool is_in_doubt = recount->is_wanted || recount->is_suspect ||
			   clock_steady_us() >= due_us(recount) || afford(recount, 0);
	bool has_room;

	if (!is_in_doubt && account->head.is_counted && !account->head.is_stale && account->is_alone &&
	    !would_fit(account, need))
		return false;
	quiet_begin(recount);
	if (!would_fit(account, need) && (is_in_doubt || account->head.is_stale || !account->head.is_counted))
		walk(recount);
	has_room = fits(account, need);
	quiet_end(recount);
	return has_room;
}

/* True if the file needs no change. A missing one is left for the next job's start to make. */
static bool notice_is_current(const struct context *context, int64_t bytes)
{
	AUTO(close) int fd = open_beneath(context->fd, CONTEXT_FILE, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
	AUTO(json_decref) json_t *keys = NULL;
	char text[4096];
	ssize_t size = fd < 0 ? -1 : read(fd, text, sizeof(text));
	const json_t *value;

	if (size < 0)
		return true;
	keys = json_loadb(text, size, 0, NULL);
	value = json_object_get(keys, USAGE_KEY);
	return json_is_integer(value) && json_integer_value(value) == bytes;
}

/* Looks at the ledger again after writing, since another view may have written a later figure before. */
static void notice_write(struct context *context)
{
	for (int attempt = 0; attempt < 2; attempt++) {
		AUTO(json_decref) json_t *changes = NULL;
		struct book_head head;
		struct fault fault;

		if (book_peek(context->volume, context->state_fd, &head) < 0 || !head.is_counted ||
		    notice_is_current(context, head.used.bytes))
			return;
		changes = json_pack("{s:I}", USAGE_KEY, (json_int_t)head.used.bytes);
		/* A full volume or a damaged file only leaves the old figure there. */
		if (context_update(context, changes, &fault) < 0)
			return;
	}
}

static void notice(struct recount *recount)
{
	struct account *account = recount->account;

	account->owes_notice = false;
	recount->noticed_us = clock_steady_us();
	pthread_mutex_unlock(&account->lock);
	notice_write(account->context);
	pthread_mutex_lock(&account->lock);
}

void recount_settle(struct recount *recount)
{
	struct account *account = recount->account;

	account_pause(account);
	if (recount->is_suspect && !account->book)
		refresh(account);
	if (account->book && !others_are_changing(account) &&
	    (!account->head.is_counted || (account->head.is_stale && cost_us(recount) <= ALLOWANCE_MAX_US) ||
	     (recount->is_suspect && afford(recount, ALLOWANCE_MAX_US / 2))))
		walk(recount);
	account_resume(account);
	if (recount->is_unchecked || account->head.is_stale)
		want(recount);
	if (account->owes_notice)
		notice(recount);
}

static void walk_in_background(struct recount *recount)
{
	struct account *account = recount->account;
	bool was_stale = account->head.is_stale;

	/* Busy views would otherwise keep each other's deletions from ever being credited. */
	if (was_stale && cost_us(recount) <= ALLOWANCE_MAX_US) {
		quiet_begin(recount);
		walk(recount);
		quiet_end(recount);
	} else {
		walk(recount);
	}
}

static void *background_run(void *data)
{
	struct recount *recount = data;
	struct account *account = recount->account;
	uint64_t walked_activity = 0;
	GUARD(&account->lock);

	for (;;) {
		/* Once for each burst of changes, so that a count that can't be exact is not repeated for
		 * ever. */
		bool is_news = account->head.activity != walked_activity;
		bool may_miss = account->state == SLOT_CHANGING && !recount->is_exclusive;
		bool walks = recount->is_wanted || (is_news && (account->head.is_stale || may_miss));
		int64_t walk_us = walks && !recount->walks ? due_us(recount) : INT64_MAX;
		int64_t notice_us = account->owes_notice ? recount->noticed_us + INTERVAL_MIN_US : INT64_MAX;
		int64_t now_us = clock_steady_us();

		if (now_us >= notice_us) {
			notice(recount);
		} else if (now_us >= walk_us) {
			walked_activity = account->head.activity;
			walk_in_background(recount);
		} else if (walk_us == INT64_MAX && notice_us == INT64_MAX) {
			pthread_cond_wait(&account->woken, &account->lock);
		} else {
			account_wait(account, &account->woken, walk_us < notice_us ? walk_us : notice_us);
		}
	}
	return NULL;
}

int recount_start(struct recount *recount, struct account *account)
{
	pthread_t thread;
	int r;

	recount->account = account;
	recount->is_unchecked = recount->is_suspect = true;
	recount->allowance_us = ALLOWANCE_MAX_US;
	recount->allowance_at_us = clock_steady_us();
	r = pthread_create(&thread, NULL, background_run, recount);
	return -(r ? r : pthread_detach(thread));
}
