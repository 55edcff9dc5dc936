#include "fs/history/store.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/dir.h"
#include "base/path.h"
#include "fs/volume/storage.h"

const char *step_path(const struct step_name *name, char buffer[STEP_PATH_SIZE])
{
	snprintf(buffer, STEP_PATH_SIZE,
		 HISTORY_STEPS "/%d-%" PRIx64 "-%" PRIx64 "-%" PRIx64 "-%" PRIx64 "-%x-%s", HISTORY_FORMAT,
		 name->begin_us, name->end_us, name->size.bytes, name->size.inodes, name->flags, name->id);
	return buffer;
}

const char *kept_path(uint64_t ino, char buffer[STEP_PATH_SIZE])
{
	snprintf(buffer, STEP_PATH_SIZE, HISTORY_FILES "/%x/%" PRIu64, (unsigned)(ino % KEPT_FOLDERS), ino);
	return buffer;
}

static int kept_try(const struct context *context, int dir_fd, const char *name, const char *path, bool moves)
{
	return moves ? storage_rename_to_new(dir_fd, name, context->state_fd, path)
		     : errno_result(linkat(dir_fd, name, context->state_fd, path, 0));
}

/* Its folder is made when it is first needed, and pruning may remove that again at any moment. */
int kept_put(const struct context *context, int dir_fd, const char *name, uint64_t ino, bool moves)
{
	char folder[STEP_PATH_SIZE];
	int r = kept_try(context, dir_fd, name, KEPT_PATH(ino), moves);

	kept_path(ino, folder);
	*strrchr(folder, '/') = 0;
	for (int attempt = 0; r == -ENOENT && attempt < 3; attempt++) {
		if (mkdirat(context->state_fd, folder, 0700) < 0 && errno != EEXIST)
			return errno == ENOENT ? -ENOTDIR : errno_result(-1);
		r = kept_try(context, dir_fd, name, KEPT_PATH(ino), moves);
	}
	return r;
}

int step_name_parse(const char *text, struct step_name *ret)
{
	const char *rest = text;
	struct step_name name;
	int64_t numbers[6];

	for (size_t i = 0; i < COUNT_OF(numbers); i++) {
		char *end;

		numbers[i] = strtoll(rest, &end, 16);
		if (*end != '-' || numbers[i] < 0 || numbers[i] > AMOUNT_MAX)
			return -EINVAL;
		if (numbers[0] > HISTORY_FORMAT)
			return -EPROTO;
		rest = end + 1;
	}
	name = (struct step_name){
		numbers[1], numbers[2], { numbers[3], numbers[4] }, (unsigned)numbers[5], ""
	};
	snprintf(name.id, sizeof(name.id), "%s", rest);
	if (strspn(rest, "0123456789abcdef") != STEP_ID_SIZE - 1 ||
	    strcmp(STEP_PATH(&name) + sizeof(HISTORY_STEPS), text) != 0)
		return -EINVAL;
	*ret = name;
	return 0;
}

/* A journal that was renamed during the listing may be in it twice. The later name comes first. */
static int name_compare(const void *left, const void *right)
{
	const struct step_name *one = left, *other = right;

	if (one->begin_us != other->begin_us)
		return one->begin_us < other->begin_us ? -1 : 1;
	return strcmp(one->id, other->id) ?: (other->end_us > one->end_us) - (other->end_us < one->end_us);
}

static size_t names_sort(struct step_name *names, size_t count)
{
	size_t kept = 0;

	if (count > 1)
		qsort(names, count, sizeof(*names), name_compare);
	for (size_t i = 0; i < count; i++)
		if (!kept || names[i].begin_us != names[kept - 1].begin_us ||
		    strcmp(names[i].id, names[kept - 1].id) != 0)
			names[kept++] = names[i];
	return kept;
}

int history_store_list(const struct context *context, struct step_name **ret, size_t *ret_count)
{
	AUTO(buffer_clear) struct buffer names = { 0 };
	AUTO(closedir) DIR *dir = NULL;
	struct dirent *entry;
	int r = 0;

	if (!context->volume->is_local)
		storage_refresh_path(context->state_fd, HISTORY_STEPS);
	dir = dir_open_beneath(context->state_fd, HISTORY_STEPS);
	if (!dir && errno != ENOENT)
		return errno_result(-1);
	while (dir && (r = dir_next(dir, &entry)) > 0) {
		struct step_name name;

		r = step_name_parse(entry->d_name, &name) ?: buffer_append(&names, &name, sizeof(name));
		if (r < 0 && r != -EINVAL)
			return r;
	}
	if (r < 0)
		return r;
	*ret = (struct step_name *)(void *)TAKE(names.data);
	*ret_count = *ret ? names_sort(*ret, buffer_size(&names) / sizeof(**ret)) : 0;
	return 0;
}

void history_store_refresh_files(const struct context *context)
{
	AUTO(closedir) DIR *dir = NULL;
	struct dirent *entry;

	if (context->volume->is_local)
		return;
	storage_refresh_path(context->state_fd, HISTORY_FILES);
	dir = dir_open_beneath(context->state_fd, HISTORY_FILES);
	while (dir && dir_next(dir, &entry) > 0) {
		AUTO(close) int fd = open_beneath(dirfd(dir), entry->d_name, O_PATH | O_DIRECTORY, 0);

		if (fd >= 0)
			storage_refresh(context->volume, fd);
	}
}

int history_store_open_lock(const struct context *context)
{
	static const char *const folders[] = { STATE_HISTORY, HISTORY_FILES, HISTORY_STEPS };
	int fd = open_beneath(context->state_fd, HISTORY_LOCK, O_RDWR, 0);

	if (fd != -ENOENT)
		return fd;
	for (size_t i = 0; i < COUNT_OF(folders); i++) {
		storage_refresh_path(context->state_fd, STATE_HISTORY);
		if (mkdirat(context->state_fd, folders[i], 0700) < 0 && errno != EEXIST)
			return errno_result(-1);
	}
	return open_beneath(context->state_fd, HISTORY_LOCK, O_RDWR | O_CREAT, 0600);
}

bool step_is_running(const struct context *context, const struct step_name *name)
{
	AUTO(close) int fd = open_beneath(context->state_fd, HISTORY_LOCK, O_RDONLY, 0);
	struct flock lock = { .l_type = F_RDLCK, .l_start = name->begin_us, .l_len = 1 };

	return fd != -ENOENT && (fd < 0 || fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK);
}

FILE *step_open(const struct context *context, const struct step_name *name)
{
	AUTO(close) int fd = open_beneath(context->state_fd, STEP_PATH(name), O_RDONLY, 0);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "r");

	if (fd < 0)
		errno = -fd;
	if (file)
		fd_take(&fd);
	return file;
}

int step_rename(const struct context *context, const struct step_name *from, const struct step_name *to)
{
	return errno_result(renameat(context->state_fd, STEP_PATH(from), context->state_fd, STEP_PATH(to)));
}

/* In a copy of a volume the names no longer are the inode numbers. */
int kept_stat(const struct context *context, uint64_t ino, struct stat *ret)
{
	if (fstatat(context->state_fd, KEPT_PATH(ino), ret, AT_SYMLINK_NOFOLLOW) < 0)
		return errno_result(-1);
	return ret->st_ino == ino ? 0 : -ENOENT;
}

bool history_covers(const char *context_id, const char *path)
{
	const char *rest = path_beneath(path, context_id);

	if (!rest)
		return !path_beneath(path, ASIDE_DIR);
	return !path_beneath(rest, CONTEXT_SCRATCH) && !path_beneath(rest, CONTEXT_HOME);
}

/* Outside the context's folder, only its private git state can be changed: FOLDER/NAME and beneath. */
size_t history_git_prefix(const char *context_id, const char *path)
{
	const char *end = strchrnul(path, '/');

	if (!path_beneath(path, context_id))
		return (*end ? strchrnul(end + 1, '/') : end) - path;
	while (*end) {
		const char *name = end + 1;

		end = strchrnul(name, '/');
		if (end - name == 4 && memcmp(name, ".git", 4) == 0)
			return end - path;
	}
	return 0;
}
