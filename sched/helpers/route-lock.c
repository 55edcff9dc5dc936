#include "sched/helpers/route-lock.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/path.h"

#define LOCK_FILE "routes.lock"
#define POLL_US 2000

static int lock_open(const struct context *context, struct fault *fault)
{
	int fd = open_beneath(context->state_fd, LOCK_FILE, O_RDWR | O_CREAT, 0600);

	return fd < 0 ? fault_set(fault, fd, "open \"%s/" LOCK_FILE "\"", context->state_path) : fd;
}

/* A length of 0 would mean the whole file. */
static struct flock older_than(const json_t *manifest, short type)
{
	return (struct flock){ .l_type = type,
			       .l_len = json_integer_value(json_object_get(manifest, "generation")) };
}

int route_lock_take(const struct context *context, struct fault *fault)
{
	AUTO(close) int fd = lock_open(context, fault);

	if (fd < 0)
		return fd;
	if (fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_RDLCK }) < 0)
		return fault_set(fault, -errno, "lock \"%s/" LOCK_FILE "\"", context->state_path);
	return fd_take(&fd);
}

void route_lock_advance(int fd, const json_t *manifest)
{
	struct flock older = older_than(manifest, F_UNLCK);

	if (fd >= 0 && older.l_len > 0)
		fcntl(fd, F_OFD_SETLK, &older);
}

int route_lock_await(const struct context *context, const json_t *manifest, int wait_ms, struct fault *fault)
{
	int64_t deadline_us = clock_steady_us() + wait_ms * INT64_C(1000);
	AUTO(close) int fd = lock_open(context, fault);

	if (fd < 0)
		return fd;
	do {
		struct flock older = older_than(manifest, F_WRLCK);

		if (fcntl(fd, F_OFD_GETLK, &older) < 0)
			return fault_set(fault, -errno, "test \"%s/" LOCK_FILE "\"", context->state_path);
		if (older.l_type == F_UNLCK)
			return 0;
		usleep(POLL_US);
	} while (clock_steady_us() < deadline_us);
	fault_say(fault, -ETIMEDOUT, "a mount of context \"%s\" did not take up the new worktree within %d s",
		  context->id, wait_ms / 1000);
	return fault_remedy(fault, "check the nodes that have it mounted, or unmount it there");
}

bool route_lock_is_held(const struct context *context)
{
	struct flock any = { .l_type = F_WRLCK };
	struct fault unheard;
	AUTO(close) int fd = lock_open(context, &unheard);

	return fd < 0 || fcntl(fd, F_OFD_GETLK, &any) < 0 || any.l_type != F_UNLCK;
}
