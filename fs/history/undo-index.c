/*
 * A worktree's index belongs with a commit. Under a branch that has moved on, the old index would have the
 * later commits staged in reverse, and the next "git commit" would silently take them back.
 */
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/param.h>

#include "base/path.h"
#include "fs/history/undo-plan.h"

#define SYMBOLIC "ref: "

/* When the file that the undo will leave at a path was written. 0 if there will be none. */
static int64_t path_written_us(struct plan *plan, const char *path)
{
	AUTO(close) int fd = open_beneath(plan->request->root_fd, path, O_PATH | O_NOFOLLOW, 0);
	struct stat st = { 0 };

	if (fd >= 0)
		fstat(fd, &st);
	LIST_EACH (slot, &plan->model.slots, struct model_slot, link) {
		const struct model_file *before = slot->file[TIME_BEFORE];

		if (model_slot_differs(slot) && model_path(slot, TIME_LAST, plan->path) == 0 &&
		    strcmp(plan->path, path) == 0)
			st.st_mtim = before ? before->state[TIME_BEFORE].mtime : (struct timespec){ 0 };
	}
	return MIN(MAX(st.st_mtim.tv_sec, 0), INT64_C(1) << 40) * 1000000 + st.st_mtim.tv_nsec / 1000;
}

/* When the commit that HEAD names was last chosen. path is the index's, and its repository's takes size. */
static int64_t head_moved_us(struct plan *plan, const struct model_slot *index, char path[PATH_MAX], int size)
{
	int dir_fd = plan_open_dir(plan, index->dir, 0);
	AUTO(close) int fd = dir_fd < 0 ? dir_fd : open_beneath(dir_fd, "HEAD", O_RDONLY | O_NONBLOCK, 0);
	char text[NAME_MAX + 1] = "";
	int64_t head_us, branch_us;

	memcpy(strrchr(path, '/'), "/HEAD", sizeof("/HEAD"));
	head_us = path_written_us(plan, path);
	if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0 || strncmp(text, SYMBOLIC, strlen(SYMBOLIC)) != 0)
		return head_us;
	text[strcspn(text, "\n")] = 0;
	snprintf(path + size, PATH_MAX - size, "/.git/%s", text + strlen(SYMBOLIC));
	branch_us = path_written_us(plan, path);
	snprintf(path + size, PATH_MAX - size, "/.git/packed-refs");
	branch_us = branch_us ?: path_written_us(plan, path);
	return MAX(head_us, branch_us);
}

/* Whether the slot is a worktree's index, under a HEAD that has moved since and is to stay. */
static bool index_is_overtaken(struct plan *plan, const struct model_slot *slot)
{
	const struct model_slot *head = model_slot_find(&plan->model, slot->dir, "HEAD");
	const char *id = plan->steps.context->id;
	char path[PATH_MAX];
	int size;

	if ((head && model_slot_differs(head)) || model_path(slot, TIME_LAST, path) < 0 ||
	    path_beneath(path, id))
		return false;
	size = (int)history_git_prefix(id, path);
	return fnmatch("/.git/worktrees/*/index", path + size, FNM_PATHNAME) == 0 &&
	       head_moved_us(plan, slot, path, size) > plan->first->name.begin_us;
}

void plan_spare_indexes(struct plan *plan)
{
	LIST_EACH (slot, &plan->model.slots, struct model_slot, link) {
		slot->is_spared = strcmp(slot->name, "index") == 0 && model_slot_differs(slot) &&
				  slot->file[TIME_AFTER] && !model_slot_is_refreshed(slot) &&
				  index_is_overtaken(plan, slot);
		plan->spares_index |= slot->is_spared;
	}
}
