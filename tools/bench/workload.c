/*
 * The tree again, worked on by ordinary programs: each step is one job, or one bash on the raw volume.
 *
 * No call empties a view's caches. So before a cold step the jobs' folder moves to a new context, whose view
 * has seen nothing of it. That is done directly, but before workfs first uses the context, as exclusive
 * sharing allows.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "tools/bench/halt.h"
#include "tools/bench/steps.h"

#define ARCHIVE "tree.tar"
#define FOLDER_SIZE (CONTEXT_ID_MAX + sizeof("/data"))
/* On network storage, a view keeps no data that it read within a second of the file's last change. */
#define SETTLE_NS INT64_C(1100000000)

static char context[CONTEXT_ID_MAX + 1]; /* of the jobs; empty before the first */
static int64_t unpacked_ns;

static const char *folder_of(const char *id, char path[FOLDER_SIZE])
{
	snprintf(path, FOLDER_SIZE, "%s/data", id);
	return path;
}

static int context_renew(struct turn *turn)
{
	static unsigned count;
	char role[32], old[CONTEXT_ID_MAX + 1], from[FOLDER_SIZE], to[FOLDER_SIZE];
	int volume_fd = turn->testbed->volume->fd;

	snprintf(old, sizeof(old), "%s", context);
	snprintf(role, sizeof(role), "work%u", count++);
	if (mkdirat(volume_fd, testbed_context(turn->testbed, role, context), 0755) < 0)
		return errno_result(-1);
	if (!old[0])
		return errno_result(mkdirat(volume_fd, folder_of(context, to), 0755));
	if (renameat(volume_fd, folder_of(old, from), volume_fd, folder_of(context, to)) < 0)
		return errno_result(-1);
	return testbed_call(turn->testbed, "context.delete", json_pack("{s:s}", "context", old), NULL,
			    turn->fault);
}

/* Does work in this side's folder on the volume itself. */
static int on_volume(const struct turn *turn, int (*work)(struct turn *turn))
{
	AUTO(close) int fd = -1;
	struct turn direct = *turn;
	char path[FOLDER_SIZE];

	if (turn->side == SIDE_RAW)
		return work(&direct);
	fd = openat(turn->testbed->volume->fd, folder_of(context, path),
		    O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	direct.dir_fd = fd;
	return fd < 0 ? errno_result(-1) : work(&direct);
}

static int archive_provide(struct turn *turn)
{
	int r = tree_archive(turn, ARCHIVE);

	return r == -EEXIST ? 0 : r;
}

int workload_run(struct turn *turn)
{
	return script_time(turn, context, turn->script);
}

/* The empty job leaves the context's own start out of the step's time. */
int workload_prepare_archive(struct turn *turn)
{
	int r = turn->side == SIDE_VIEW && !context[0] ? context_renew(turn) : 0;

	if (r >= 0)
		r = on_volume(turn, archive_provide);
	return r < 0 ? r : script_time(turn, context, STEP_SCRIPT);
}

int workload_prepare_cold(struct turn *turn)
{
	int r = turn->side == SIDE_VIEW ? context_renew(turn) : 0;

	if (r >= 0)
		r = script_time(turn, context, STEP_SCRIPT);
	return r < 0 ? r : on_volume(turn, tree_evict);
}

int workload_prepare_warm(struct turn *turn)
{
	int64_t left_ns = unpacked_ns + SETTLE_NS - step_clock_ns();

	if (left_ns > 0 && !turn->testbed->volume->is_local)
		usleep(left_ns / 1000);
	return halt_signal() ? -EINTR : workload_run(turn);
}

/* Work that is put off until after the receipt must not pass for fast work. */
int workload_check_unpacked(struct turn *turn)
{
	unpacked_ns = step_clock_ns();
	return on_volume(turn, tree_stat);
}

static int tree_check_missing(struct turn *turn)
{
	if (faccessat(turn->dir_fd, TREE_TOP, F_OK, 0) == 0)
		return fault_say(turn->fault, -EIO, "the tree is still on the volume");
	return errno == ENOENT ? 0 : errno_result(-1);
}

int workload_check_removed(struct turn *turn)
{
	return on_volume(turn, tree_check_missing);
}
