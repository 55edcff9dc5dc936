#include "worktree/common/refresh.h"

#include <git2/sys/odb_backend.h>
#include <stdio.h>

#include "fs/volume/storage.h"
#include "worktree/common/refs.h"

#define DEPTH_MAX 64
/* Above those of libgit2's own backends. */
#define PRIORITY 100

/* A backend that holds no object. It is asked first, and so prepares the way for the others. */
struct refresher {
	git_odb_backend backend;
	const struct base *base;
	bool is_refreshed[256];
};

static void refresh_tree(const struct volume *volume, int dir_fd, const char *name, int depth, long *budget)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(dir_fd, name);
	struct dirent *entry;

	if (!dir)
		return;
	storage_refresh(volume, dirfd(dir));
	/* These grow with the number of contexts. */
	if (depth == DEPTH_MAX || (depth <= 2 && text_equal(name, "workfs")))
		return;
	while (--*budget > 0 && dir_next(dir, &entry) > 0) {
		if (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN)
			refresh_tree(volume, dirfd(dir), entry->d_name, depth + 1, budget);
	}
}

void refresh_refs(const struct volume *volume, int git_fd, const char *folder)
{
	long budget = REFS_MAX;

	if (volume->is_local)
		return;
	storage_refresh_path(git_fd, folder);
	refresh_tree(volume, git_fd, folder, 0, &budget);
}

void refresh_git_dir(const struct volume *volume, int git_fd)
{
	if (!volume->is_local)
		storage_refresh_path(git_fd, "worktrees");
	refresh_refs(volume, git_fd, "refs");
}

static int refresher_exists(git_odb_backend *backend, const git_oid *id)
{
	struct refresher *refresher = (struct refresher *)backend;
	char path[sizeof("objects/00")];

	if (refresher->is_refreshed[id->id[0]])
		return 0;
	refresher->is_refreshed[id->id[0]] = true;
	snprintf(path, sizeof(path), "objects/%02x", id->id[0]);
	storage_refresh_path(refresher->base->git_fd, path);
	return 0;
}

static int refresher_read_header(size_t *size, git_object_t *type, git_odb_backend *backend,
				 const git_oid *id)
{
	*size = 0;
	*type = GIT_OBJECT_INVALID;
	refresher_exists(backend, id);
	return GIT_ENOTFOUND;
}

static int refresher_read(void **data, size_t *size, git_object_t *type, git_odb_backend *backend,
			  const git_oid *id)
{
	*data = NULL;
	return refresher_read_header(size, type, backend, id);
}

static void refresher_free(git_odb_backend *backend)
{
	free(backend);
}

int refresh_objects_on_use(struct base *base)
{
	struct refresher *refresher;
	int r;

	if (base->volume->is_local)
		return 0;
	refresher = malloc(sizeof(*refresher));
	if (!refresher) {
		git_error_set_oom();
		return GIT_ERROR;
	}
	*refresher = (struct refresher){ .backend = { .version = GIT_ODB_BACKEND_VERSION,
						      .read = refresher_read,
						      .read_header = refresher_read_header,
						      .exists = refresher_exists,
						      .free = refresher_free },
					 .base = base };
	/* An abbreviated id is looked for in a listing, which needs only this. */
	storage_refresh_path(base->git_fd, "objects");
	r = git_odb_add_backend(base->odb, &refresher->backend, PRIORITY);
	if (r < 0)
		free(refresher);
	return r;
}
