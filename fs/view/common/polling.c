#include "fs/view/common/polling.h"

#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/guard.h"
#include "base/thread.h"

#define LOOK_US 100
/* So many requests, each within LOOK_US of the last answer, begin a lead. */
#define CLOSE_REQUESTS 16
/* A request that is found by looking earns 1. */
#define CREDIT_FIRST 8
#define CREDIT_MAX 64
#define MISS_COST 3
/* So many requests in a row that were already waiting are work for more threads. */
#define BACKLOG_MAX 64
/* A leader that is held up delays other requests by at most twice this. */
#define TICK_US 2000
#define REST_MIN_US 500
#define REST_MAX_US 128000
/* A lead that served so many requests was worth having. */
#define GOOD_LEAD 256

struct polling {
	_Atomic uint64_t lead; /* the current one's number, or 0; changed under the lock */
	_Atomic uint64_t served;
	atomic_bool is_asleep; /* the leader, for lack of requests */

	pthread_mutex_t lock;
	pthread_cond_t ended;
	bool has_timer; /* one of those that stand by watches the leader */
	uint64_t lead_count, served_before;
	unsigned close_requests;
	int64_t answered_us, rest_us, rested_us;
};

static _Thread_local struct polling *polling; /* NULL: it never leads */

static _Thread_local struct {
	uint64_t lead; /* its number, or 0 */
	int credit;
	unsigned backlog;
	int lingering_fd, due_fd; /* from this request, and from the one before */
} own = { .lingering_fd = -1, .due_fd = -1 };

struct polling *polling_new(void)
{
	struct polling *new = malloc(sizeof(*new));

	if (new)
		*new = (struct polling){ .lock = PTHREAD_MUTEX_INITIALIZER,
					 .ended = PTHREAD_COND_INITIALIZER,
					 .rest_us = REST_MIN_US };
	return new;
}

void polling_join(struct polling *shared)
{
	polling = shared;
}

/* Under the lock. */
static void rest_begin(bool was_good)
{
	if (was_good)
		polling->rest_us = REST_MIN_US;
	else if (polling->rest_us < REST_MAX_US)
		polling->rest_us *= 2;
	polling->rested_us = clock_steady_us() + polling->rest_us;
	polling->close_requests = 0;
}

/* Under the lock. */
static void lead_end(bool ran_dry)
{
	rest_begin(ran_dry || polling->served - polling->served_before >= GOOD_LEAD);
	polling->lead = 0;
	pthread_cond_broadcast(&polling->ended);
}

static bool lead_give_up(void)
{
	fd_close(&own.due_fd);

	GUARD(&polling->lock);
	if (polling->lead == own.lead)
		lead_end(false);
	own.lead = 0;
	return false;
}

void polling_leave(void)
{
	if (own.lead)
		lead_give_up();
}

static bool device_is_ready(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) > 0;
}

bool polling_await(int device_fd, int stop_fd)
{
	struct pollfd reasons[] = { { .fd = device_fd, .events = POLLIN },
				    { .fd = stop_fd, .events = POLLIN } };
	int64_t until_us;

	if (!own.lead)
		return false;
	if (own.lead != polling->lead || own.backlog >= BACKLOG_MAX)
		return lead_give_up();
	own.backlog++;
	if (device_is_ready(device_fd))
		return true;
	own.backlog = 0;
	for (until_us = clock_steady_us() + LOOK_US; clock_steady_us() < until_us;) {
		if (device_is_ready(device_fd)) {
			own.credit += own.credit < CREDIT_MAX;
			return true;
		}
	}
	own.credit -= MISS_COST;
	if (own.credit < 0)
		return lead_give_up();
	fd_close(&own.due_fd);
	polling->is_asleep = true;
	poll(reasons, COUNT_OF(reasons), -1);
	polling->is_asleep = false;
	return true;
}

/* Under the lock. Ends the lead after a tick in which no request was finished. */
static void leader_watch(void)
{
	uint64_t served = polling->served, lead = polling->lead;
	int64_t until_us = clock_steady_us() + TICK_US;

	polling->has_timer = true;
	if (thread_wait(&polling->ended, &polling->lock, until_us) < 0 && polling->lead == lead &&
	    polling->served == served)
		lead_end(polling->is_asleep);
	polling->has_timer = false;
}

void polling_stand_by(void)
{
	if (!polling)
		return;
	GUARD(&polling->lock);
	if (!polling->lead)
		polling->close_requests =
			clock_steady_us() - polling->answered_us < LOOK_US ? polling->close_requests + 1 : 0;
	while (polling->lead) {
		if (polling->has_timer)
			pthread_cond_wait(&polling->ended, &polling->lock);
		else
			leader_watch();
	}
}

/* It can change at any time. A set too large for the call has many cores. */
static bool has_two_cores(void)
{
	cpu_set_t cores;

	return sched_getaffinity(0, sizeof(cores), &cores) < 0 || CPU_COUNT(&cores) >= 2;
}

static void lead_try(void)
{
	GUARD(&polling->lock);

	polling->answered_us = clock_steady_us();
	if (polling->lead || polling->close_requests < CLOSE_REQUESTS ||
	    polling->answered_us < polling->rested_us)
		return;
	if (!has_two_cores()) {
		rest_begin(false);
		return;
	}
	polling->lead = own.lead = ++polling->lead_count;
	polling->served_before = polling->served;
	polling->is_asleep = false;
	own.credit = CREDIT_FIRST;
	own.backlog = 0;
	/* So that top -H shows where the time goes. */
	pthread_setname_np(pthread_self(), "view-polling");
}

bool polling_served(void)
{
	fd_close(&own.due_fd);
	own.due_fd = fd_take(&own.lingering_fd);
	if (own.lead && own.lead == polling->lead)
		polling->served++;
	else if (polling)
		lead_try();
	return own.lead;
}

bool polling_close_later(int fd)
{
	if (!own.lead || own.lingering_fd >= 0)
		return false;
	own.lingering_fd = fd;
	return true;
}
