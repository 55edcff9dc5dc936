#include "sched/ops/mounts.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "base/path.h"
#include "fs/view/common/mount.h"
#include "sched/context/active-context.h"
#include "sched/context/volume-task.h"
#include "sched/ops/mount-follow.h"

struct mount {
	struct scheduler *scheduler;
	struct list link;
	char context[CONTEXT_ID_MAX + 1];
	char *path;
	struct view_options options;
	struct view_link *view; /* NULL before it starts and while it ends */
	struct mount_follow follow;
	struct lease_user lease;
	struct active_context *pinned; /* whose lease it keeps, if it is writable and sharing is exclusive */
	unsigned holds;                /* its tasks, its view and its follower */
	struct caller *adder;          /* until it is mounted */
	struct caller *remover;
	struct fault fault; /* for the adder, if it never gets mounted */
};

struct mount_task {
	struct volume_task task;
	struct mount *mount;
};

static struct mount *mount_find(const struct scheduler *scheduler, const char *path)
{
	LIST_EACH (mount, &scheduler->mounts, struct mount, link) {
		if (strcmp(mount->path, path) == 0)
			return mount;
	}
	return NULL;
}

const char *mounts_find_context(const struct scheduler *scheduler, const char *context)
{
	LIST_EACH (mount, &scheduler->mounts, struct mount, link) {
		if (strcmp(mount->context, context) == 0)
			return mount->path;
	}
	return NULL;
}

static json_t *mount_to_json(const struct mount *mount)
{
	return json_pack("{s:s, s:o, s:b}", "context_id", mount->context, "path", jsonx_string(mount->path),
			 "read_only", mount->options.read_only);
}

json_t *mounts_to_json(const struct scheduler *scheduler)
{
	json_t *list = json_array();

	LIST_EACH (mount, &scheduler->mounts, struct mount, link) {
		if (!mount->adder)
			json_array_append_new(list, mount_to_json(mount));
	}
	return list;
}

static struct mount *mount_new(struct scheduler *scheduler, const char *path)
{
	struct mount *mount = calloc(1, sizeof(*mount));

	if (mount)
		mount->path = strdup(path);
	if (!mount || !mount->path) {
		free(mount);
		return NULL;
	}
	mount->scheduler = scheduler;
	fault_say(&mount->fault, -ECANCELED, "the daemon was stopped");
	list_append(&scheduler->mounts, &mount->link);
	return mount;
}

/* Callers who still wait are answered last, when nothing of the mount is left. */
static void mount_release(void *data)
{
	struct mount *mount = data;

	if (--mount->holds > 0)
		return;
	if (mount->pinned) {
		list_remove(&mount->lease.link);
		mount->pinned->others_wrote = true;
		handover_settle(mount->pinned);
		active_context_release(mount->pinned);
	}
	if (mount->adder) {
		fault_wrap(&mount->fault, "mount context \"%s\"", mount->context);
		caller_fail(mount->adder, &mount->fault);
	}
	if (mount->remover)
		caller_reply(mount->remover, json_pack("{s:o, s:O?}", "path", jsonx_string(mount->path),
						       "published", mount->follow.published));
	mount->scheduler->node.last_busy_us = clock_steady_us();
	list_remove(&mount->link);
	json_decref(mount->follow.published);
	free(mount->path);
	free(mount);
}

static void mount_end_view(struct mount *mount)
{
	mount->follow.view = NULL;
	if (mount->view)
		view_link_end(TAKE(mount->view), NULL);
}

static void mount_on_lease_lost(struct lease_user *lease, const struct fault *cause)
{
	struct mount *mount = CONTAINER_OF(lease, struct mount, lease);

	(void)cause;
	if (mount->view)
		view_link_abort(mount->view);
	mount_end_view(mount);
}

void mounts_refresh(struct scheduler *scheduler, const char *context)
{
	LIST_EACH (mount, &scheduler->mounts, struct mount, link) {
		if (strcmp(mount->context, context) == 0)
			mount_follow_refresh(&mount->follow);
	}
}

static void mount_on_routed(void *data)
{
	mount_follow_refresh(&((struct mount *)data)->follow);
}

static void mount_on_view_ended(void *data)
{
	struct mount *mount = data;

	mount_follow_end(&mount->follow, mount_release, mount);
}

void mounts_end_all(struct scheduler *scheduler)
{
	LIST_EACH (mount, &scheduler->mounts, struct mount, link)
		mount_end_view(mount);
}

static void mount_on_ready(void *data)
{
	struct mount *mount = data;

	caller_reply(TAKE(mount->adder), mount_to_json(mount));
}

static void mount_on_lost(void *data, const struct fault *fault)
{
	struct mount *mount = data;

	if (!mount->adder && !mount->remover)
		log_line("the mount of context \"%s\" at \"%s\" has ended", mount->context, mount->path);
	mount->fault = *fault;
	mount_end_view(mount);
}

static int add_work(struct volume_task *task)
{
	struct mount *mount = CONTAINER_OF(task, struct mount_task, task)->mount;
	struct context_state *state = task->active ? &task->active->state : NULL;
	struct fault *fault = &task->fault;

	if (state && (context_state_open(state, STATE_OPEN_CREATE, fault) < 0 ||
		      context_state_check_free(state, fault) < 0))
		return fault->code;
	if ((!mount->options.read_only || context_is_missing(task->node->volume, task->context)) &&
	    context_create(task->node->volume, task->context, &task->node->context_defaults, fault) < 0)
		return fault->code;
	return mount_follow_open(&mount->follow, task->node, mount->context, mount->options.read_only,
				 &task->fault);
}

static void add_done(struct volume_task *task)
{
	static const struct view_events events = {
		.ready = mount_on_ready,
		.routed = mount_on_routed,
		.lost = mount_on_lost,
		.ended = mount_on_view_ended,
	};
	struct mount *mount = CONTAINER_OF(task, struct mount_task, task)->mount;

	mount->options.manifest = mount->follow.manifest;
	if (task->status < 0) {
		mount->fault = task->fault;
		mount_release(mount);
	} else if (mount->scheduler->node.stopping ||
		   view_link_start(task->node, &mount->options, &events, mount, &mount->view, &mount->fault) <
			   0) {
		mount_on_view_ended(mount);
	} else {
		mount_follow_start(&mount->follow, mount->view);
		if (mount->pinned)
			fence_watch(mount->pinned);
	}
}

/* A view inside the volume would serve itself, and one on top of our own folders would hide them. */
static int path_check(const struct scheduler *scheduler, const char *path, struct fault *fault)
{
	const char *ours[] = { scheduler->node.volume->path, scheduler->node.runtime_path };
	const char *names[] = { "the volume", "the daemon's runtime folder" };

	if (scheduler->node.config->binds) {
		fault_say(fault, -EINVAL, "a mount needs FUSE, and this node has " BIND_SETTING);
		return fault_remedy(fault, "use workfs file, " BIND_OR_FUSE);
	}
	if (path[0] != '/')
		return fault_say(fault, -EINVAL, "the mount point \"%s\" is not an absolute path", path);
	for (size_t i = 0; i < COUNT_OF(ours); i++) {
		if (!path_beneath(path, ours[i]) && !path_beneath(ours[i], path))
			continue;
		fault_say(fault, -EINVAL, "the mount point \"%s\" overlaps %s, \"%s\"", path, names[i],
			  ours[i]);
		return fault_remedy(fault, "choose a folder elsewhere");
	}
	LIST_EACH (mount, &scheduler->mounts, struct mount, link) {
		if (!path_beneath(path, mount->path) && !path_beneath(mount->path, path))
			continue;
		fault_say(fault, -EBUSY, "context \"%s\" is already mounted at \"%s\"", mount->context,
			  mount->path);
		return fault_remedy(fault, "choose a folder elsewhere, or free it with: workfs unmount DIR");
	}
	return 0;
}

/* The pin comes first, so that the lease can't leave between the task's taking it and the view's start. */
static int mount_pin(struct mount *mount, struct volume_task *task, struct fault *fault)
{
	if (active_context_take(&mount->scheduler->contexts, mount->context, &task->active, fault) < 0)
		return fault->code;
	mount->pinned = task->active;
	active_context_hold(mount->pinned);
	mount->lease = (struct lease_user){ .kind = LEASE_MOUNT, .lost = mount_on_lease_lost };
	list_append(&mount->pinned->users, &mount->lease.link);
	handover_settle(mount->pinned);
	volume_task_need_lease(task, STATE_OPEN_CREATE, false);
	task->wait.caller = mount->adder;
	return 0;
}

int mounts_add(struct scheduler *scheduler, const struct view_options *options, struct caller *caller,
	       struct fault *fault)
{
	AUTO(free)
	struct mount_task *add =
		volume_task_new(sizeof(*add), &scheduler->node, NULL, options->context, fault);
	struct mount *mount;

	if (!add || path_check(scheduler, options->mount_path, fault) < 0)
		return fault->code;
	mount = mount_new(scheduler, options->mount_path);
	if (!mount)
		return fault_set(fault, -ENOMEM, "mount context \"%s\"", options->context);
	snprintf(mount->context, sizeof(mount->context), "%s", options->context);
	mount->options = *options;
	mount->options.volume_path = scheduler->node.volume->path;
	mount->options.context = mount->context;
	mount->options.mount_path = mount->path;
	mount->adder = caller;
	mount->holds++;
	add->mount = mount;
	if (scheduler->node.config->is_exclusive && !options->read_only &&
	    mount_pin(mount, &add->task, &mount->fault) < 0) {
		mount_release(mount);
		return 0;
	}
	volume_task_send(&TAKE(add)->task, add_work, add_done);
	return 0;
}

static int remove_work(struct volume_task *task)
{
	return mount_remove_unused(CONTAINER_OF(task, struct mount_task, task)->mount->path, &task->fault);
}

static void remove_done(struct volume_task *task)
{
	struct mount *mount = CONTAINER_OF(task, struct mount_task, task)->mount;

	if (task->status == 0 && !mount->view)
		task->status = fault_say(&task->fault, -EINVAL, "no view is mounted at \"%s\"", mount->path);
	if (task->status < 0)
		caller_fail(TAKE(mount->remover), &task->fault);
	else
		mount_end_view(mount);
	mount_release(mount);
}

/* A view that another daemon made is unmounted too; its server notices and ends. */
int mounts_remove(struct scheduler *scheduler, const char *path, struct caller *caller, struct fault *fault)
{
	AUTO(free)
	struct mount_task *remove = volume_task_new(sizeof(*remove), &scheduler->node, NULL, NULL, fault);
	struct mount *mount = mount_find(scheduler, path);

	if (!remove)
		return fault->code;
	if (mount && (mount->adder || mount->remover))
		return fault_say(fault, -EBUSY, "\"%s\" is just being mounted or unmounted", path);
	if (!mount)
		mount = mount_new(scheduler, path);
	if (!mount)
		return fault_set(fault, -ENOMEM, "unmount \"%s\"", path);
	mount->remover = caller;
	mount->holds++;
	remove->mount = mount;
	volume_task_send(&TAKE(remove)->task, remove_work, remove_done);
	return 0;
}
