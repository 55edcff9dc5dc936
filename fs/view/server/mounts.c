#include "fs/view/server/mounts.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "base/guard.h"
#include "base/thread.h"
#include "fs/view/cache/cache-policy.h"
#include "fs/view/common/mount.h"
#include "fs/view/inodes/handle.h"
#include "fs/view/server/main-thread.h"
#include "fs/view/server/session.h"
#include "fs/view/server/setup.h"
#include "fs/view/stage/stage.h"

#define STACK_SIZE (512 * 1024)
#define CLOSE_PAUSE_US 100000

struct host_mount {
	struct list link;
	json_int_t number;
	struct view *view; /* its own, or the jobs' */
	int held_fd;
};

/* What the thread that watches a copy of the jobs' view knows. */
struct copy {
	json_int_t number;
	uint64_t mount_id;
	struct view *view;
};

/* Held for as long as a request uses a mount's view. */
static pthread_mutex_t mounts_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list mounts = { &mounts, &mounts };
static atomic_size_t live_count;

size_t host_mounts_count(void)
{
	return live_count;
}

static struct host_mount *host_mount_find(json_int_t number)
{
	LIST_EACH (mount, &mounts, struct host_mount, link) {
		if (mount->number == number)
			return mount;
	}
	return NULL;
}

static void *end_run(void *data)
{
	AUTO(free) struct host_mount *mount = data;

	if (!mount->view->for_jobs)
		session_end(mount->view);
	fd_close(&mount->held_fd);
	stage_allow();
	if (--live_count == 0 && !daemon_link_is_up())
		main_thread_stop();
	daemon_link_tell(json_pack("{s:I}", "unmounted", mount->number));
	return NULL;
}

/* Under the lock. Closing its files may take as long as the volume does. */
static int host_mount_end(struct host_mount *mount)
{
	int r;

	list_remove(&mount->link);
	r = thread_start(end_run, mount, STACK_SIZE);
	if (r < 0)
		list_append(&mounts, &mount->link);
	return r;
}

static void on_connection_end(struct view *view)
{
	GUARD(&mounts_lock);

	LIST_EACH (mount, &mounts, struct host_mount, link) {
		if (mount->view == view)
			host_mount_end(mount);
	}
}

static bool table_has_view(FILE *table, uint64_t mount_id)
{
	AUTO(free) char *line = NULL;
	size_t size = 0;

	rewind(table);
	while (getline(&line, &size, table) > 0) {
		if (strtoull(line, NULL, 10) == mount_id && strstr(line, " - fuse." MOUNT_SUBTYPE " "))
			return true;
	}
	return ferror(table);
}

/* The connection goes on, so only the mount table tells. After a lazy unmount, files may still be open. */
static void *copy_watch(void *data)
{
	AUTO(free) struct copy *copy = data;
	FILE *table = fopen("/proc/self/mountinfo", "re");
	struct host_mount *mount;

	if (!table)
		return NULL;
	/* A table that changes while it is read may have a line missing, so it must be missing twice. */
	for (int misses = 0; misses < 2;) {
		misses = table_has_view(table, copy->mount_id) ? 0 : misses + 1;
		if (misses == 0)
			poll(&(struct pollfd){ .fd = fileno(table), .events = POLLPRI }, 1, -1);
	}
	fclose(table);
	while (handles_of_view(copy->view->handles, copy->view))
		usleep(CLOSE_PAUSE_US);

	GUARD(&mounts_lock);
	mount = host_mount_find(copy->number);
	if (mount)
		host_mount_end(mount);
	return NULL;
}

/* The view stays as a mount needs it, since other mount namespaces may keep copies that we never hear of. */
static int copy_start(struct host_mount *mount, struct view *view, const json_t *request, struct fault *fault)
{
	AUTO(free) struct copy *copy = malloc(sizeof(*copy));
	int r;

	if (!view)
		return fault_say(fault, -EINVAL, "the jobs' view is not open");
	if (!copy)
		return fault_set(fault, -ENOMEM, "share the view");
	view->mount_uid = json_integer_value(json_object_get(request, "uid"));
	view->mount_gid = json_integer_value(json_object_get(request, "gid"));
	if (!atomic_exchange(&view->is_mounted, true) && cache_invalidate_all(view, fault) < 0)
		return fault->code;
	mount->view = view;
	*copy = (struct copy){ mount->number, json_integer_value(json_object_get(request, "shares")), view };
	r = thread_start(copy_watch, copy, STACK_SIZE);
	if (r < 0)
		return fault_set(fault, r, "start a thread");
	TAKE(copy);
	return 0;
}

int host_mounts_add(struct view *base, struct view *jobs_view, struct request *request, struct fault *fault)
{
	bool shares = json_object_get(request->json, "shares");
	AUTO(free) struct host_mount *mount = calloc(1, sizeof(*mount));
	GUARD(&mounts_lock);

	if (!mount)
		return fault_set(fault, -ENOMEM, "serve the mount");
	mount->number = json_integer_value(json_object_get(request->json, "mount"));
	mount->held_fd = -1;
	if (host_mount_find(mount->number))
		return fault_say(fault, -EEXIST, "there is already a mount %lld", mount->number);
	/* A mount's users see the volume, and others' changes to it. */
	stage_forbid(jobs_view ?: base);
	if (shares ? copy_start(mount, jobs_view, request->json, fault) < 0
		   : session_start(base, false, request, on_connection_end, &mount->view, fault) < 0) {
		stage_allow();
		return fault->code;
	}
	list_append(&mounts, &TAKE(mount)->link);
	live_count++;
	return 0;
}

int host_mounts_answer(const char *op, struct request *request, struct fault *fault)
{
	GUARD(&mounts_lock);
	struct host_mount *mount =
		host_mount_find(json_integer_value(json_object_get(request->json, "mount")));
	int r;

	if (!mount)
		return fault_say(fault, -ENOENT, "the mount has ended");
	if (strcmp(op, "hold") == 0) {
		fd_close(&mount->held_fd);
		mount->held_fd = fd_take(&request->fds[0]);
		return 0;
	}
	if (strcmp(op, "unmount") != 0)
		return view_answer(mount->view, op, request->json, fault);
	r = host_mount_end(mount);
	return r < 0 ? fault_set(fault, r, "start a thread") : 0;
}
