#include "fs/view/common/actor.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>

#include "base/clock.h"
#include "base/guard.h"

/* Too short for the kernel to have used up all other numbers, and given this one to another process. */
#define REMEMBER_US 100000
#define ANCESTORS_MAX 65536

/* From linux/pidfd.h of Linux 6.13. */
struct process_info {
	uint64_t mask, cgroup;
	uint32_t pid, tgid, ppid, rest[9];
};
#define PROCESS_GET_INFO _IOWR(0xFF, 11, struct process_info)
#define PROCESS_OR_THREAD O_EXCL

struct memo {
	pid_t pid;
	uint64_t serial; /* 0: it has no actor */
	int64_t until_us;
};

static struct {
	pthread_mutex_t lock;
	struct list all;
	atomic_size_t count;
	struct memo memos[64];
	uint64_t memo_epoch;
} actors = { .lock = PTHREAD_MUTEX_INITIALIZER, .all = { &actors.all, &actors.all } };

static _Thread_local struct {
	const struct view *view;
	pid_t pid;
	struct actor *_Atomic *failed_for;
	bool is_known;
	struct actor *actor;
} request;

struct actor *actor_new(enum actor_kind kind, struct rules *rules)
{
	static _Atomic uint64_t last_serial;
	struct actor *actor = malloc(sizeof(*actor));

	if (actor)
		*actor = (struct actor){ .kind = kind,
					 .serial = ++last_serial,
					 .rules = rules,
					 .refs = 1,
					 .log_lock = PTHREAD_MUTEX_INITIALIZER };
	else if (rules)
		rules_free(rules);
	return actor;
}

struct actor *actor_hold(struct actor *actor)
{
	if (actor)
		actor->refs++;
	return actor;
}

void actor_put(struct actor *actor)
{
	if (!actor || --actor->refs > 0)
		return;
	if (actor->rules)
		rules_free(actor->rules);
	json_decref(actor->unsent);
	free(actor);
}

int actors_add(struct actor *actor)
{
	GUARD(&actors.lock);

	if (actors.count >= ACTORS_MAX)
		return -EBUSY;
	LIST_EACH (other, &actors.all, struct actor, link) {
		if (actor->kind == ACTOR_JOB && other->kind == ACTOR_JOB)
			actor->met_job = other->met_job = true;
	}
	list_append(&actors.all, &actor->link);
	actors.count++;
	return 0;
}

void actors_remove(struct actor *actor)
{
	GUARD(&actors.lock);

	actors.count -= !list_is_empty(&actor->link);
	list_remove(&actor->link);
}

size_t actors_count(void)
{
	return actors.count;
}

void actor_set_pid(struct actor *actor, pid_t pid)
{
	GUARD(&actors.lock);

	actor->pid = pid;
	memset(actors.memos, 0, sizeof(actors.memos));
	actors.memo_epoch++;
}

bool actors_differ_from(const struct rules *rules)
{
	GUARD(&actors.lock);

	LIST_EACH (actor, &actors.all, struct actor, link) {
		if (actor->rules != rules)
			return true;
	}
	return false;
}

unsigned actors_denied(const char *path)
{
	const struct rules *last = NULL;
	unsigned denied = 0;
	GUARD(&actors.lock);

	LIST_EACH (actor, &actors.all, struct actor, link) {
		if (actor->rules && actor->rules != last)
			denied |= rules_denied(last = actor->rules, path);
	}
	return denied;
}

/* Mounted with hidepid, /proc hides every other process from a confined server. -EPERM: there is no telling.
 */
static pid_t parent_of_hidden(pid_t pid)
{
	AUTO(close) int fd = getenv("WORKFS_VIEW_NO_PIDFD_INFO") ? -1 : pidfd_open(pid, PROCESS_OR_THREAD);
	struct process_info info = { 0 };

	if (fd >= 0 && ioctl(fd, PROCESS_GET_INFO, &info) == 0)
		return (pid_t)info.ppid;
	return getpgid(pid) < 0 && errno == ESRCH ? -ESRCH : -EPERM;
}

/* -ESRCH: it has ended. Not from "stat", which waits while the process is in an exec that may wait for us. */
static pid_t parent_of(pid_t pid)
{
	AUTO(close) int fd = -1;
	char path[32], status[1024] = "";
	const char *parent;

	snprintf(path, sizeof(path), "/proc/%d/status", pid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return parent_of_hidden(pid);
	if (read(fd, status, sizeof(status) - 1) <= 0)
		return -ESRCH;
	parent = strstr(status, "\nPPid:");
	/* A process whose first thread has ended looks like a zombie too. */
	if (!parent || (strstr(status, "\nState:\tZ") && strstr(status, "\nThreads:\t1\n")))
		return -ESRCH;
	return (pid_t)strtol(parent + strlen("\nPPid:"), NULL, 10);
}

bool actor_is_alive(struct actor *actor)
{
	pid_t pid;

	pthread_mutex_lock(&actors.lock);
	pid = actor->pid;
	pthread_mutex_unlock(&actors.lock);
	return pid > 0 && parent_of(pid) != -ESRCH;
}

static uint64_t serial_of(pid_t pid)
{
	GUARD(&actors.lock);

	LIST_EACH (actor, &actors.all, struct actor, link) {
		if (actor->pid == pid)
			return actor->serial;
	}
	return 0;
}

static void actors_doubt(void)
{
	GUARD(&actors.lock);

	LIST_EACH (actor, &actors.all, struct actor, link)
		actor->may_have_strays = true;
}

/* An ancestor that ends meanwhile leaves its children to another, so the climb starts again, and is shorter.
 */
static uint64_t ancestors_search(pid_t asker)
{
	pid_t pid = -ESRCH;

	for (int climb = 0; climb < ANCESTORS_MAX && pid == -ESRCH && (!climb || parent_of(asker) >= 0);
	     climb++) {
		pid = asker;
		for (int step = 0; step < ANCESTORS_MAX && pid > 0; step++) {
			uint64_t serial = serial_of(pid);

			if (serial)
				return serial;
			pid = parent_of(pid);
		}
	}
	if (pid != 0 && parent_of(asker) != -ESRCH)
		actors_doubt();
	return 0;
}

struct actor *actor_find(const struct view *view, pid_t pid)
{
	struct memo *memo = &actors.memos[(unsigned)pid % COUNT_OF(actors.memos)], found;

	if (!view->for_jobs || actors.count == 0)
		return NULL;
	GUARD(&actors.lock);
	if (actors.count == 1 && !view->is_mounted)
		return actor_hold(LIST_FRONT(&actors.all, struct actor, link));
	found = *memo;
	if (found.pid != pid || clock_steady_us() >= found.until_us) {
		uint64_t epoch = actors.memo_epoch;

		pthread_mutex_unlock(&actors.lock);
		found = (struct memo){ pid, ancestors_search(pid), clock_steady_us() + REMEMBER_US };
		pthread_mutex_lock(&actors.lock);
		if (epoch == actors.memo_epoch)
			*memo = found;
	}
	LIST_EACH (actor, &actors.all, struct actor, link) {
		if (actor->serial == found.serial)
			return actor_hold(actor);
	}
	return NULL;
}

void actor_request_begin(const struct view *view, pid_t pid, struct actor *_Atomic *failed_for)
{
	request.view = view;
	request.failed_for = failed_for;
	request.pid = pid;
}

void actor_request_end(void)
{
	if (request.actor)
		request.actor->requests--;
	actor_put(TAKE(request.actor));
	request.view = NULL;
	request.is_known = false;
}

void actor_assume(struct actor *actor)
{
	request.is_known = true;
	request.actor = actor_hold(actor);
	if (actor)
		actor->requests++;
}

struct actor *actor_current(void)
{
	if (request.view && !request.is_known) {
		AUTO(actor_put) struct actor *found = actor_find(request.view, request.pid);
		struct actor *failed_for = *request.failed_for;

		actor_assume(failed_for ?: found);
	}
	return request.actor;
}

pid_t actor_request_pid(void)
{
	return request.pid;
}

bool actor_is_mount_user(void)
{
	return request.view && request.view->is_mounted && !actor_current();
}

bool actor_is_editor(void)
{
	const struct actor *actor = actor_current();

	return actor && actor->kind == ACTOR_EDITOR;
}

const struct rules *actor_rules(const struct view *view)
{
	const struct actor *actor = view->had_rules ? actor_current() : NULL;

	if (actor)
		return actor->rolls_back ? NULL : actor->rules;
	return view->rules;
}
