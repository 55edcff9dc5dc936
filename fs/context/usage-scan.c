/* The walk changes nothing, and goes on past what it can't read. */
#include "fs/context/usage-scan.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "base/table.h"
#include "base/thread.h"
#include "base/tree.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

/* How often to start again when a folder is moved from under the walk. */
#define ATTEMPTS 3

struct probe {
	const struct tree_walk *walk;
	const char *name;
	struct statx status;
	int result;
};

struct scan {
	struct tree_walk walk;
	const char *left_out; /* a name in the top folder, or NULL */
	bool is_at_top;
	struct usage_scan_bound bound;
	struct amount sum;
	int error;         /* the first reason why something was left out */
	struct table seen; /* a file map, of the top folders and the files that have several names */
	usage_scan_visitor *visitor; /* or NULL */
	void *data;
	struct probe probes[TREE_BATCH_MAX], *next_probe; /* NULL on a local disk */
};

static void *probe_run(void *data)
{
	struct probe *probe = data;
	const struct tree_walk *walk = probe->walk;

	probe->result = errno_result(
		statx(walk->fd, probe->name, walk->statx_flags, STATX_BASIC_STATS, &probe->status));
	return NULL;
}

/* Network storage takes a request for each name, and a job's first change may be waiting for the count. */
static void scan_preview(struct tree_walk *walk, char *const *names, size_t count)
{
	struct scan *scan = CONTAINER_OF(walk, struct scan, walk);

	for (size_t i = 0; i < count; i++)
		scan->probes[i] = (struct probe){ .walk = walk, .name = names[i] };
	thread_each(probe_run, scan->probes, sizeof(*scan->probes), count);
	scan->next_probe = scan->probes;
}

static void scan_skip(struct tree_walk *walk, int code)
{
	struct scan *scan = CONTAINER_OF(walk, struct scan, walk);

	/* What was removed or replaced meanwhile is not missing from the sum. */
	if (!scan->error && code != -ENOENT && code != -ENOTDIR && code != -ELOOP)
		scan->error = code;
}

/* Without memory it says yes, which errs on the high side. */
static bool is_first_sight(struct scan *scan, const struct statx *status)
{
	unsigned *sights = file_map_add(&scan->seen, statx_dev(status), status->stx_ino);

	return !sights || (*sights)++ == 0;
}

/* No top folder is read twice, even if it lies in another. */
static int scan_enter(struct tree_walk *walk, const struct statx *folder)
{
	struct scan *scan = CONTAINER_OF(walk, struct scan, walk);

	scan->is_at_top = walk->fd < 0;
	return scan->is_at_top ? is_first_sight(scan, folder)
			       : !file_map_find(&scan->seen, statx_dev(folder), folder->stx_ino);
}

static int scan_visit(struct tree_walk *walk, const char *name, bool is_dir)
{
	struct scan *scan = CONTAINER_OF(walk, struct scan, walk);
	struct probe probe =
		scan->next_probe ? *scan->next_probe++ : (struct probe){ .walk = walk, .name = name };
	const struct statx *status = &probe.status;

	if (scan->is_at_top && scan->left_out && strcmp(name, scan->left_out) == 0)
		return 0;
	if ((scan->bound.inodes && scan->sum.inodes >= scan->bound.inodes) ||
	    (scan->bound.gives_up && *scan->bound.gives_up))
		return -ECANCELED;
	if (!scan->next_probe)
		probe_run(&probe);
	if (probe.result < 0)
		return probe.result;
	is_dir = S_ISDIR(status->stx_mode);
	if (scan->visitor)
		scan_skip(walk, scan->visitor(scan->data, walk->fd, name, status));
	if (is_dir || status->stx_nlink <= 1 || is_first_sight(scan, status))
		scan->sum = amount_add(scan->sum, amount_of(status->stx_mode, status->stx_size));
	else
		scan->sum = amount_add(scan->sum, AMOUNT_OF_LINK);
	return is_dir;
}

static void scan_tree(struct scan *scan, int dir_fd, const char *path, const char *left_out)
{
	int r;

	if (scan->error == -ECANCELED)
		return;
	scan->left_out = left_out;
	r = tree_walk(&scan->walk, dir_fd, path);
	/* Short of the bound, only the way back up can fail. */
	if (r < 0)
		scan->error = r == -ECANCELED ? r : -ESTALE;
}

/* A damaged file counts as nothing until the next publish rebuilds it. */
int usage_scan_charges(const struct context *context, struct amount *ret)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(context->state_fd, CHARGE_DIR);
	int error = dir || errno == ENOENT ? 0 : -errno;

	*ret = (struct amount){ 0 };
	for (struct dirent *entry; dir && dir_next(dir, &entry) > 0;) {
		AUTO(close) int fd = open_beneath(dirfd(dir), entry->d_name, O_RDONLY | O_DIRECTORY, 0);
		AUTO(free) char *text = NULL;
		int r = fd < 0 ? fd : storage_read(context->volume, fd, CHARGE_FILE, &text);
		AUTO(json_decref) json_t *sums = r < 0 ? NULL : json_loads(text, 0, NULL);

		if (r < 0 && r != -ENOENT && r != -ENOTDIR && r != -EFBIG)
			error = r;
		if (json_integer_value(json_object_get(sums, "format")) > CHARGE_FORMAT)
			error = -EPROTO;
		else
			*ret = amount_add(
				*ret, (struct amount){ json_integer_value(json_object_get(sums, "bytes")),
						       json_integer_value(json_object_get(sums, "inodes")) });
	}
	return error;
}

static int scan_once(struct scan scan, const struct context *context, const json_t *extras,
		     struct amount *ret)
{
	char git[sizeof(STATE_DIR "/" STATE_CONTEXTS "//" USAGE_SCAN_GIT) + CONTEXT_ID_MAX];
	struct amount charges = { 0 };

	snprintf(git, sizeof(git), STATE_DIR "/" STATE_CONTEXTS "/%s/" USAGE_SCAN_GIT, context->id);
	scan_tree(&scan, context->fd, ".", CONTEXT_FILE);
	storage_refresh(context->volume, context->state_fd);
	scan_tree(&scan, context->state_fd, USAGE_SCAN_GIT, NULL);
	for (size_t i = 0; i < json_array_size(extras); i++) {
		AUTO(free) char *path = NULL;

		if (jsonx_bytes_get(json_array_get(extras, i), &path) < 0)
			scan_skip(&scan.walk, -ENOMEM);
		else if (!path_beneath(path, context->id) && !path_beneath(path, git))
			scan_tree(&scan, context->volume->fd, path, NULL);
	}
	file_map_clear(&scan.seen);
	if (!scan.visitor)
		scan_skip(&scan.walk, usage_scan_charges(context, &charges));
	*ret = amount_add(scan.sum, charges);
	return scan.error;
}

static int scan_run(const struct context *context, const json_t *extras, struct scan start,
		    struct amount *ret)
{
	int flags =
		AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | (context->volume->is_local ? 0 : AT_STATX_FORCE_SYNC);
	int r, attempt = 0;

	start.walk = (struct tree_walk){ scan_enter, scan_visit, .skip = scan_skip, .statx_flags = flags };
	start.walk.preview = context->volume->is_local ? NULL : scan_preview;
	do
		r = scan_once(start, context, extras, ret);
	while (r == -ESTALE && ++attempt < ATTEMPTS);
	return r;
}

int usage_scan_context(const struct context *context, const json_t *extras, struct amount *ret)
{
	return scan_run(context, extras, (struct scan){ 0 }, ret);
}

int usage_scan_bounded(const struct context *context, const json_t *extras, struct usage_scan_bound bound,
		       struct amount *ret)
{
	return scan_run(context, extras, (struct scan){ .bound = bound }, ret);
}

int usage_scan_walk(const struct context *context, usage_scan_visitor *visitor, void *data)
{
	return scan_run(context, NULL, (struct scan){ .visitor = visitor, .data = data },
			&(struct amount){ 0 });
}
