#include "sched/ops/mounts.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "base/path.h"
#include "sched/context/volume-task.h"
#include "sched/ops/mount-life.h"

struct foreign_task {
	struct volume_task task;
	char path[];
};

static struct mount *mount_find(const struct scheduler *scheduler, const char *path)
{
	LIST_EACH (mount, &scheduler->mounts, struct mount, link) {
		if (!mount->is_gone && strcmp(mount->record.path, path) == 0)
			return mount;
	}
	return NULL;
}

const char *mounts_find_context(const struct scheduler *scheduler, const char *context)
{
	LIST_EACH (mount, &scheduler->mounts, struct mount, link) {
		if (strcmp(mount->record.key.context, context) == 0)
			return mount->record.path;
	}
	return NULL;
}

json_t *mounts_to_json(const struct scheduler *scheduler)
{
	json_t *list = json_array();

	LIST_EACH (mount, &scheduler->mounts, struct mount, link) {
		if (!mount->adder && !mount->is_gone)
			json_array_append_new(list, mount_to_json(mount));
	}
	return list;
}

void mounts_refresh(struct scheduler *scheduler, const char *context)
{
	LIST_EACH (mount, &scheduler->mounts, struct mount, link) {
		if (strcmp(mount->record.key.context, context) == 0)
			mount_follow_refresh(&mount->follow);
	}
}

void mounts_end_all(struct scheduler *scheduler, bool keep)
{
	LIST_EACH (mount, &scheduler->mounts, struct mount, link)
		mount_end(mount, keep);
}

static void record_resume(struct mount_record *record, void *scheduler)
{
	struct mount *mount = mount_new(scheduler, record);

	if (mount)
		mount_resume(mount);
}

static bool path_has_mount(const char *path, void *scheduler)
{
	return mount_find(scheduler, path);
}

void mounts_resume(struct scheduler *scheduler)
{
	struct fault fault;

	mount_records_each(&scheduler->node, record_resume, scheduler);
	if (mount_remove_all(scheduler->node.mount_source, path_has_mount, scheduler, &fault) < 0) {
		fault_wrap(&fault, "clean up after an earlier daemon");
		log_fault(&fault);
	}
}

/* A view inside the volume would serve itself, and one on top of our own folders would hide them. */
static int path_check(const struct scheduler *scheduler, const char *path, struct fault *fault)
{
	const char *ours[] = { scheduler->node.volume->path, scheduler->node.runtime_path,
			       scheduler->node.stage.path };
	const char *names[] = { "the volume", "the daemon's runtime folder", "the stage's folder" };

	if (scheduler->node.config->binds) {
		fault_say(fault, -EINVAL, "a mount needs FUSE, and this node has " BIND_SETTING);
		return fault_remedy(fault, "use workfs file, " BIND_OR_FUSE);
	}
	if (path[0] != '/')
		return fault_say(fault, -EINVAL, "the mount point \"%s\" is not an absolute path", path);
	for (size_t i = 0; i < COUNT_OF(ours); i++) {
		if (!ours[i] || (!path_beneath(path, ours[i]) && !path_beneath(ours[i], path)))
			continue;
		fault_say(fault, -EINVAL, "the mount point \"%s\" overlaps %s, \"%s\"", path, names[i],
			  ours[i]);
		return fault_remedy(fault, "choose a folder elsewhere");
	}
	LIST_EACH (mount, &scheduler->mounts, struct mount, link) {
		if (mount->is_gone ||
		    (!path_beneath(path, mount->record.path) && !path_beneath(mount->record.path, path)))
			continue;
		fault_say(fault, -EBUSY, "context \"%s\" is already mounted at \"%s\"",
			  mount->record.key.context, mount->record.path);
		return fault_remedy(fault, "choose a folder elsewhere, or free it with: workfs unmount DIR");
	}
	return 0;
}

/* No earlier one of this runtime folder, or of a server that still runs, has had it. */
static int64_t number_draw(const struct scheduler *scheduler)
{
	int64_t number = clock_steady_us();

	LIST_EACH (mount, &scheduler->mounts, struct mount, link)
		number = number > mount->record.number ? number : mount->record.number + 1;
	return number;
}

int mounts_add(struct scheduler *scheduler, const struct mount_options *options, struct caller *caller,
	       struct fault *fault)
{
	struct mount_record record = { .number = number_draw(scheduler),
				       .owner = options->owner,
				       .read_only = options->read_only };
	struct mount *mount;

	if (context_check_id(options->context, fault) < 0 || path_check(scheduler, options->path, fault) < 0)
		return fault->code;
	snprintf(record.key.context, sizeof(record.key.context), "%s", options->context);
	record.path = strdup(options->path);
	mount = mount_new(scheduler, &record);
	if (!mount)
		return fault_set(fault, -ENOMEM, "mount context \"%s\"", options->context);
	mount->adder = caller;
	mount_start(mount);
	return 0;
}

/* A view that another daemon made is unmounted too. Its server notices, and tells that daemon. */
static int foreign_work(struct volume_task *task)
{
	const char *path = CONTAINER_OF(task, struct foreign_task, task)->path;
	int r = mount_remove_unused(path, &task->fault);

	if (r == 0)
		return fault_say(&task->fault, -EINVAL, "no view is mounted at \"%s\"", path);
	if (r > 0)
		task->result = json_pack("{s:o, s:n}", "path", jsonx_string(path), "published");
	return r < 0 ? r : 0;
}

int mounts_remove(struct scheduler *scheduler, const char *path, struct caller *caller, struct fault *fault)
{
	struct mount *mount = mount_find(scheduler, path);
	size_t size = strlen(path) + 1;
	struct foreign_task *foreign;

	if (mount && (mount->adder || mount->remover || mount->is_over))
		return fault_say(fault, -EBUSY, "\"%s\" is just being mounted or unmounted", path);
	if (mount) {
		mount->remover = caller;
		mount_remove_if_unused(mount);
		return 0;
	}
	foreign = volume_task_new(sizeof(*foreign) + size, &scheduler->node, caller, NULL, fault);
	if (!foreign)
		return fault->code;
	memcpy(foreign->path, path, size);
	volume_task_send(&foreign->task, foreign_work, NULL);
	return 0;
}
