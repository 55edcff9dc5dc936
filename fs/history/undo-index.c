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

/* The path of the branch that is checked out, if the slot is a worktree's index and its HEAD is to stay. */
static bool index_find_branch(struct plan *plan, const struct model_slot *slot, char ret[PATH_MAX])
{
	const struct model_slot *head = model_slot_find(&plan->model, slot->dir, "HEAD");
	const char *id = plan->steps.context->id;
	char text[NAME_MAX + 1] = "";
	AUTO(close) int fd = -1;
	int size, dir_fd;

	if ((head && model_slot_differs(head)) || model_path(slot, TIME_LAST, ret) < 0 ||
	    path_beneath(ret, id))
		return false;
	size = (int)history_git_prefix(id, ret);
	if (fnmatch("/.git/worktrees/*/index", ret + size, FNM_PATHNAME) != 0)
		return false;
	dir_fd = plan_open_dir(plan, slot->dir, 0);
	fd = dir_fd < 0 ? dir_fd : open_beneath(dir_fd, "HEAD", O_RDONLY | O_NONBLOCK, 0);
	if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0 || strncmp(text, SYMBOLIC, strlen(SYMBOLIC)) != 0)
		return false;
	text[strcspn(text, "\n")] = 0;
	snprintf(ret + size, PATH_MAX - size, "/.git/%s", text + strlen(SYMBOLIC));
	return true;
}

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

void plan_spare_indexes(struct plan *plan)
{
	char branch[PATH_MAX];

	LIST_EACH (slot, &plan->model.slots, struct model_slot, link) {
		slot->is_spared = strcmp(slot->name, "index") == 0 && model_slot_differs(slot) &&
				  slot->file[TIME_AFTER] && !model_slot_is_refreshed(slot) &&
				  index_find_branch(plan, slot, branch) &&
				  path_written_us(plan, branch) > plan->first->name.begin_us;
		plan->spares_index |= slot->is_spared;
	}
}
