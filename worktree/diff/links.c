#include "worktree/diff/links.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/tree.h"

/* The view's limits. */
#define SEARCH_ENTRIES_MAX 200000
#define SEARCH_DEPTH_MAX 32

void auto_denied_links_clear(struct denied_links *links)
{
	file_map_clear(&links->files);
}

// NOLINTNEXTLINE(misc-no-recursion): SEARCH_DEPTH_MAX bounds it
static int search(struct denied_links *links, const struct rules *rules, int dir_fd, const char *name,
		  unsigned depth)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(dir_fd, name);
	size_t end = strlen(links->path);
	struct dirent *entry;
	struct statx file;
	int r = 0;

	while (dir && r == 0 && links->entries_left > 0 && dir_next(dir, &entry) > 0) {
		links->entries_left--;
		snprintf(links->path + end, sizeof(links->path) - end, "/%s", entry->d_name);
		if (rules_denied(rules, links->path) & DENY_READ &&
		    statx(dirfd(dir), entry->d_name, AT_SYMLINK_NOFOLLOW, STATX_BASIC_STATS, &file) == 0 &&
		    S_ISREG(file.stx_mode) && file.stx_nlink > 1)
			r = file_map_add(&links->files, statx_dev(&file), file.stx_ino) ? 0 : -ENOMEM;
		else if ((entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) &&
			 depth < SEARCH_DEPTH_MAX && rules_may_deny_reading(rules, links->path))
			r = search(links, rules, dirfd(dir), entry->d_name, depth + 1);
	}
	return r;
}

int denied_links_have(struct denied_links *links, const struct diff *diff, const struct statx *file,
		      struct fault *fault)
{
	if (!diff->rules || !S_ISREG(file->stx_mode) || file->stx_nlink < 2)
		return 0;
	if (!links->is_searched) {
		links->is_searched = true;
		links->entries_left = SEARCH_ENTRIES_MAX;
		snprintf(links->path, sizeof(links->path), "%s", diff->context->id);
		if (search(links, diff->rules, diff->context->fd, ".", 0) < 0)
			return fault_set(fault, -ENOMEM, "look for denied files");
	}
	return file_map_find(&links->files, statx_dev(file), file->stx_ino) != NULL;
}
