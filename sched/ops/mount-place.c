#include "sched/ops/mount-place.h"

#include "base/log.h"
#include "base/path.h"

static int layers_count(const struct placing *placing, struct fault *fault)
{
	return placing->is_gone ? 0 : mount_count(placing->record.path, placing->node->mount_source, fault);
}

/* One dead mount stays beneath, so that the folder is never bare. */
static int layers_thin_out(struct placing *placing, struct fault *fault)
{
	int count = layers_count(placing, fault);

	if (count == 0)
		return fault_say(fault, -ENOENT, "\"%s\" has been unmounted", placing->record.path);
	while (count > 1)
		count = mount_detach(placing->record.path, fault) < 0 ? fault->code : count - 1;
	placing->record.layers = count > 0 ? count : placing->record.layers;
	return count < 0 ? count : 0;
}

static int path_check_outside(const struct placing *placing, struct fault *fault)
{
	AUTO(free) char *real = realpath(placing->record.path, NULL);

	if (!real || !path_beneath(real, placing->node->volume->path))
		return 0;
	fault_say(fault, -EINVAL, "\"%s\" leads into the volume, so the view would contain itself",
		  placing->record.path);
	return fault_remedy(fault, "mount on a folder outside the volume");
}

static int attach(struct placing *placing, struct fault *fault)
{
	struct mount_record *record = &placing->record;
	int count;

	if (placing->is_again ? layers_thin_out(placing, fault) < 0 : path_check_outside(placing, fault) < 0)
		return fault->code;
	record->shares =
		placing->keeper_fd >= 0 && mount_copy(placing->keeper_fd, record->path, record->jobs_owner,
						      record->owner, &placing->mount_id) == 0;
	if (!record->shares) {
		placing->device_fd =
			mount_connect(placing->node->mount_source, record->path, record->read_only, fault);
		if (placing->device_fd < 0)
			return fault->code;
	}
	count = placing->is_again ? layers_count(placing, fault) : 1;
	record->layers = count > 0 ? count : 1;
	return placing->node->is_guest ? 0 : mount_record_save(placing->node, record, fault);
}

void placing_attach(struct task *task)
{
	struct placing *placing = CONTAINER_OF(task, struct placing, task);

	placing->status = attach(placing, &placing->fault);
	fd_close(&placing->keeper_fd);
}

void placing_remove_unused(struct task *task)
{
	struct placing *placing = CONTAINER_OF(task, struct placing, task);

	placing->status = mount_remove_unused(placing->record.path, &placing->fault);
}

/* The server ends the connection, which jobs may still be using. */
void placing_clear(struct task *task)
{
	struct placing *placing = CONTAINER_OF(task, struct placing, task);
	int count = layers_count(placing, &placing->fault);

	while (count > 0)
		count = mount_detach(placing->record.path, &placing->fault) < 0 ? placing->fault.code
										: count - 1;
	if (count < 0)
		log_fault(&placing->fault);
	mount_record_remove(placing->node, &placing->record);
}

void placing_check(struct task *task)
{
	struct placing *placing = CONTAINER_OF(task, struct placing, task);
	int count = layers_count(placing, &placing->fault);

	placing->status = count < 0 || (count > 0 && count >= placing->record.layers);
	if (!placing->status)
		placing_clear(task);
}
