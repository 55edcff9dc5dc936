#include "fs/view/locks/lock.h"

#include <sys/file.h>

#include "base/clock.h"
#include "base/guard.h"
#include "base/thread.h"
#include "fs/view/cache/cache-policy.h"
#include "fs/view/common/workers.h"
#include "fs/view/inodes/deferred.h"
#include "fs/view/locks/lock-table.h"
#include "fs/view/locks/wal.h"
#include "fs/view/stage/stage.h"

/* Nothing announces an unlock made elsewhere, so waiters try again, ever less often. */
#define RETRY_MIN_US 500
#define RETRY_MAX_US 16000
/* On slow storage, tries get one part in this many of the time. */
#define RETRY_SHARE 4
#define TRY_COST_MAX_US 100000
/* A view that has kept a file locked for a turn leaves it free for long enough that others' retries see it.
 */
#define TURN_US 1000000
#define PAUSE_US 40000
/* A reload waits for other requests, which need threads too. */
#define RELOADS_MAX (VIEW_THREADS_MAX / 2)
#define MARK_COUNT 16384

enum {
	MARK_ANY = 1,
	MARK_RECORD = 2
};

struct waiter {
	struct list link;
	fuse_req_t req;
	struct lock_request request;
	int result;
	uint64_t visited; /* by the search for a deadlock with this number */
};

struct turn {
	uint64_t hash;
	int64_t begins_us, freed_us;
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct table held;
	struct list waiting, decided; /* the oldest first */
	struct turn turns[256];
	bool has_thread;
	int64_t retry_us, try_cost_us;
	uint64_t searches;
	atomic_uint reloads;
	/* By hash, the kinds of lock that a file has ever been asked for. Other files never take the mutex.
	 */
	atomic_uchar marks[MARK_COUNT];
} locks = { .lock = PTHREAD_MUTEX_INITIALIZER,
	    .changed = PTHREAD_COND_INITIALIZER,
	    .waiting = { &locks.waiting, &locks.waiting },
	    .decided = { &locks.decided, &locks.decided } };

static const struct identity *file_of(const struct handle *handle)
{
	return &handle->inode->identity;
}

static atomic_uchar *mark_of(const struct handle *handle)
{
	return &locks.marks[lock_file_hash(file_of(handle)) % MARK_COUNT];
}

static struct turn *turn_of(const struct handle *handle)
{
	uint64_t hash = lock_file_hash(file_of(handle));
	struct turn *turn = &locks.turns[hash % COUNT_OF(locks.turns)];

	if (turn->hash != hash)
		*turn = (struct turn){ .hash = hash };
	return turn;
}

/* Only a request that may wait is held back by a pause. */
static int set_in_turn(struct view *view, const struct lock_request *request, bool may_wait)
{
	struct turn *turn = turn_of(request->handle);
	int64_t now_us = clock_steady_us();

	if (!lock_table_has_file(&locks.held, file_of(request->handle))) {
		if (now_us - turn->freed_us >= PAUSE_US)
			turn->begins_us = now_us;
		else if (may_wait && now_us - turn->begins_us >= TURN_US)
			turn->begins_us = turn->freed_us + PAUSE_US;
		if (may_wait && now_us < turn->begins_us)
			return -EAGAIN;
	}
	return lock_table_set(view, &locks.held, request);
}

/* True if whatever refused one request refuses the other as well. */
static bool request_repeats(const struct lock_request *one, const struct lock_request *other)
{
	return identity_equal(file_of(one->handle), file_of(other->handle)) &&
	       one->is_flock == other->is_flock && one->range.type == other->range.type &&
	       one->range.first == other->range.first && one->range.last == other->range.last;
}

/* Decides what can be decided, in order of arrival, for one file or for all. */
static void waiters_try(struct view *view, const struct identity *only)
{
	const struct lock_request *refused = NULL; /* by the volume */

	LIST_EACH (waiter, &locks.waiting, struct waiter, link) {
		const struct lock_request *request = &waiter->request;

		if (only && !identity_equal(only, file_of(request->handle)))
			continue;
		if (fuse_req_interrupted(waiter->req) || request->handle->view->is_ending)
			waiter->result = -EINTR;
		else if (lock_table_blocker(&locks.held, request, NULL) ||
			 (refused && request_repeats(refused, request)))
			continue;
		else
			waiter->result = set_in_turn(view, request, true);
		if (waiter->result == -EAGAIN) {
			refused = request;
			continue;
		}
		list_remove(&waiter->link);
		list_append(&locks.decided, &waiter->link);
		pthread_cond_signal(&locks.changed);
	}
}

/* Follows whatever may have freed something. Waiters get it before any newcomer can. */
static void hand_over(struct view *view, const struct handle *handle, bool was_held)
{
	if (!was_held)
		return;
	if (!lock_table_has_file(&locks.held, file_of(handle)))
		turn_of(handle)->freed_us = clock_steady_us();
	waiters_try(view, file_of(handle));
}

static void answer(fuse_req_t req, const struct lock_request *request, int result)
{
	struct inode *inode = request->handle->inode;

	if (result == 0 && request->range.type != F_UNLCK && !inode->place.is_virtual)
		cache_reload(op_view(req), inode, request->handle->pin->fd);
	/* Cleared last, so that whoever joins meanwhile doesn't go ahead with the old caches. */
	if (result == 0 && inode->was_taken) {
		wal_reload(op_view(req), inode);
		inode->was_taken = false;
	}
	op_reply(req, result);
}

static void waiters_sleep(void)
{
	int64_t until_us = clock_steady_us() + locks.retry_us + locks.try_cost_us * (RETRY_SHARE - 1);

	locks.retry_us = locks.retry_us < RETRY_MAX_US / 2 ? locks.retry_us * 2 : RETRY_MAX_US;
	thread_wait(&locks.changed, &locks.lock, until_us);
}

/* The next waiter to answer. NULL once there are none, and the thread must end. */
static struct waiter *waiters_next(struct view *view)
{
	GUARD(&locks.lock);
	struct waiter *waiter;

	while (list_is_empty(&locks.decided) && !list_is_empty(&locks.waiting)) {
		int64_t began_us;

		waiters_sleep();
		began_us = clock_steady_us();
		waiters_try(view, NULL);
		locks.try_cost_us = clock_steady_us() - began_us;
		if (locks.try_cost_us > TRY_COST_MAX_US)
			locks.try_cost_us = TRY_COST_MAX_US;
	}
	waiter = LIST_FRONT(&locks.decided, struct waiter, link);
	if (waiter)
		list_remove(&waiter->link);
	else
		locks.has_thread = false;
	return waiter;
}

static void *waiters_run(void *view)
{
	for (struct waiter *waiter; (waiter = waiters_next(view)); free(waiter)) {
		struct view *own = op_view(waiter->req);

		answer(waiter->req, &waiter->request, waiter->result);
		own->lock_waiters--;
	}
	return NULL;
}

/* Leaves the request to the thread: to wait if result is -EAGAIN, or else only to be answered. */
static bool waiters_add(fuse_req_t req, const struct lock_request *request, int result)
{
	struct waiter *waiter;

	if (op_view(req)->is_ending)
		return false;
	if (!locks.has_thread) {
		if (thread_start(waiters_run, op_view(req)->base, 0) < 0)
			return false;
		locks.has_thread = true;
	}
	waiter = malloc(sizeof(*waiter));
	if (!waiter)
		return false;
	*waiter = (struct waiter){ .req = req, .request = *request, .result = result };
	list_append(result == -EAGAIN ? &locks.waiting : &locks.decided, &waiter->link);
	op_view(req)->lock_waiters++;
	locks.retry_us = RETRY_MIN_US;
	pthread_cond_signal(&locks.changed);
	return true;
}

static void waiters_wake(fuse_req_t req, void *data)
{
	GUARD(&locks.lock);

	(void)req;
	(void)data;
	pthread_cond_signal(&locks.changed);
}

/* True if the request waits, through at most depth others, for something that owner holds. */
// NOLINTNEXTLINE(misc-no-recursion): depth bounds it
static bool waits_for(const struct lock_request *request, uint64_t owner, unsigned depth)
{
	const struct lock_holder *holder = NULL;

	while ((holder = lock_table_blocker(&locks.held, request, holder))) {
		/* Two owners in one process are open files, for which Linux reports no deadlock. */
		if (holder->latest.pid == request->pid)
			continue;
		if (holder->latest.owner == owner)
			return true;
		LIST_EACH (waiter, &locks.waiting, struct waiter, link) {
			if (!depth || waiter->request.is_flock || waiter->visited == locks.searches ||
			    waiter->request.owner != holder->latest.owner ||
			    fuse_req_interrupted(waiter->req))
				continue;
			waiter->visited = locks.searches;
			if (waits_for(&waiter->request, owner, depth - 1))
				return true;
		}
	}
	return false;
}

static bool would_deadlock(const struct lock_request *request)
{
	locks.searches++;
	return !request->is_flock && waits_for(request, request->owner, 32);
}

/* Returns 1 if the thread will answer. */
static int lock_decide(fuse_req_t req, const struct lock_request *request, bool may_wait)
{
	GUARD(&locks.lock);
	struct view *view = op_view(req);
	bool was_held = lock_table_has_file(&locks.held, file_of(request->handle));
	int r = set_in_turn(view, request, may_wait);

	hand_over(view, request->handle, was_held);
	if (r == -EAGAIN && may_wait)
		return would_deadlock(request) ? -EDEADLK : waiters_add(req, request, r) ? 1 : -ENOLCK;
	if (r == 0 && request->range.type != F_UNLCK && locks.reloads >= RELOADS_MAX &&
	    waiters_add(req, request, r))
		return 1;
	locks.reloads += r == 0;
	return r;
}

/* Programs rely on a lock to reach others, so it is on the volume, after all that was written before it. */
static int lock_prepare(struct view *view, struct handle *handle)
{
	stage_settle(view, handle->inode);
	stage_flush();
	return handle->inode->is_unsent ? -EIO : deferred_open(view, handle);
}

static void lock_set(fuse_req_t req, const struct lock_request *request, bool may_wait)
{
	int r = lock_prepare(op_view(req), request->handle);

	if (r < 0) {
		op_reply(req, r);
		return;
	}
	may_wait = may_wait && request->range.type != F_UNLCK;
	*mark_of(request->handle) |= request->is_flock ? MARK_ANY : MARK_ANY | MARK_RECORD;
	/* A close that came first may hold the lock still, or an owner's name that the kernel has reused. */
	workers_await_releases(op_view(req));
	if (may_wait)
		fuse_req_interrupt_func(req, waiters_wake, NULL);
	r = lock_decide(req, request, may_wait);
	if (r <= 0)
		answer(req, request, r);
	if (r == 0)
		locks.reloads--;
}

static struct lock_request record_request(const struct fuse_file_info *info, const struct flock *lock)
{
	return (struct lock_request){ .handle = op_handle(info),
				      .owner = info->lock_owner,
				      .pid = lock->l_pid,
				      .range = lock_range_from_flock(lock) };
}

static void op_setlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info, struct flock *lock,
		     int may_wait)
{
	struct lock_request request = record_request(info, lock);

	(void)id;
	lock_set(req, &request, may_wait);
}

static void op_getlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info, struct flock *lock)
{
	struct lock_request request = record_request(info, lock);
	int r = lock_prepare(op_view(req), request.handle);

	(void)id;
	workers_await_releases(op_view(req));
	pthread_mutex_lock(&locks.lock);
	if (r == 0)
		r = lock_table_test(&locks.held, &request, lock);
	pthread_mutex_unlock(&locks.lock);
	if (r < 0)
		op_reply(req, r);
	else
		fuse_reply_lock(req, lock);
}

static void op_flock(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info, int operation)
{
	struct lock_request request = { .handle = op_handle(info),
					.is_flock = true,
					.owner = info->fh,
					.range = { .last = INT64_MAX, .type = F_UNLCK } };

	(void)id;
	if (operation & LOCK_EX)
		request.range.type = F_WRLCK;
	else if (operation & LOCK_SH)
		request.range.type = F_RDLCK;
	lock_set(req, &request, !(operation & LOCK_NB));
}

void op_lock_register(struct fuse_lowlevel_ops *ops)
{
	ops->getlk = op_getlk;
	ops->setlk = op_setlk;
	ops->flock = op_flock;
}

bool locks_had_records(const struct handle *handle)
{
	return *mark_of(handle) & MARK_RECORD;
}

static bool is_held(const struct handle *handle)
{
	GUARD(&locks.lock);

	return lock_table_has_file(&locks.held, file_of(handle));
}

static void locks_drop(struct view *view, const struct handle *handle, const uint64_t *owner)
{
	if (stage_has_backlog() && is_held(handle))
		stage_flush();

	GUARD(&locks.lock);
	bool was_held = lock_table_has_file(&locks.held, file_of(handle));

	lock_table_drop(view, &locks.held, handle, owner);
	hand_over(view, handle, was_held);
}

void locks_close(struct view *view, const struct handle *handle, uint64_t owner)
{
	if (locks_had_records(handle))
		locks_drop(view, handle, &owner);
}

void locks_release(struct view *view, const struct handle *handle)
{
	if (*mark_of(handle))
		locks_drop(view, handle, NULL);
}

void locks_end_waits(struct view *view)
{
	pthread_mutex_lock(&locks.lock);
	view->is_ending = true;
	pthread_cond_signal(&locks.changed);
	pthread_mutex_unlock(&locks.lock);
	while (view->lock_waiters > 0)
		usleep(RETRY_MIN_US);
}
