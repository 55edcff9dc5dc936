#include "fs/view/gate/git-split.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>

#include "base/io.h"
#include "base/log.h"
#include "base/path.h"
#include "base/tree.h"
#include "fs/view/common/git-names.h"
#include "fs/view/gate/git-config.h"
#include "fs/view/gate/quota.h"
#include "fs/view/inodes/silly-rename.h"
#include "fs/volume/storage.h"

#define SET_ASIDE_DIR ".set-aside" /* in the context's state; no archive takes it */
#define COPY_DEPTH_MAX 16

#define PLACEHOLDER_HEAD "ref: refs/heads/only-jobs-see-this-repository\n"

static int examine(int fd, const char *name, struct stat *ret)
{
	return errno_result(fstatat(fd, name, ret, AT_SYMLINK_NOFOLLOW));
}

/* A missing name is no error. */
static int entry_remove(struct view *view, int fd, const char *name)
{
	struct stat st;
	struct change change = { .kind = CHANGE_REMOVE, .lost = &st, .lost_dir_fd = fd, .lost_name = name };
	struct fault fault;
	int r = examine(fd, name, &st);

	if (r < 0)
		return r == -ENOENT ? 0 : r;
	if (S_ISDIR(st.st_mode)) {
		r = tree_remove(fd, name, &fault);
		quota_doubt(view->quota);
		return r;
	}
	r = quota_enter(view->quota, &change);
	if (r < 0)
		return r;
	r = errno_result(unlinkat(fd, name, 0));
	quota_leave(view->quota, &change, r);
	return r;
}

/* The file holds size bytes of from_fd. A failure leaves no file. */
static int file_copy(int fd, const char *name, mode_t mode, int from_fd, off_t size)
{
	AUTO(close) int to_fd = open_beneath(fd, name, O_WRONLY | O_CREAT | O_EXCL, mode & ACCESSPERMS);
	int r = 0;

	if (to_fd < 0)
		return to_fd;
	for (off_t at = 0; at < size;) {
		r = errno_result(sendfile(to_fd, from_fd, &at, size - at));
		if (r <= 0)
			break;
	}
	/* A copy is about to take the place of someone's own file. */
	if (r >= 0)
		r = errno_result(fsync(to_fd));
	if (r >= 0)
		r = errno_result(close(fd_take(&to_fd)));
	if (r < 0)
		unlinkat(fd, name, 0);
	return r;
}

static int text_write(struct view *view, int fd, const char *name, mode_t mode, const char *text, size_t size)
{
	struct change change = { .kind = CHANGE_CREATE, .mode = S_IFREG, .length = (off_t)size };
	int r = quota_enter(view->quota, &change);

	if (r < 0)
		return r;
	r = file_create(fd, name, &(struct file_content){ text, size, .mode = mode & ACCESSPERMS });
	quota_leave(view->quota, &change, r);
	return r;
}

/* One inode, without what a folder holds. */
static int inode_copy(int from_fd, const char *from, const struct stat *st, int to_fd, const char *to)
{
	char target[PATH_MAX] = "";
	AUTO(close) int fd = -1;

	if (S_ISDIR(st->st_mode))
		return errno_result(mkdirat(to_fd, to, S_IRWXU));
	if (S_ISLNK(st->st_mode)) {
		if (readlinkat(from_fd, from, target, sizeof(target) - 1) < 0)
			return errno_result(-1);
		return errno_result(symlinkat(target, to_fd, to));
	}
	if (!S_ISREG(st->st_mode))
		return errno_result(mknodat(to_fd, to, S_IFIFO | (st->st_mode & ACCESSPERMS), 0));
	fd = open_beneath(from_fd, from, O_RDONLY | O_NONBLOCK, 0);
	return fd < 0 ? fd : file_copy(to_fd, to, st->st_mode, fd, st->st_size);
}

static int attributes_copy(const struct stat *st, int fd, const char *name)
{
	const struct timespec times[] = { st->st_atim, st->st_mtim };

	if (utimensat(fd, name, times, AT_SYMLINK_NOFOLLOW) < 0 ||
	    (S_ISDIR(st->st_mode) && fchmodat(fd, name, st->st_mode & ALLPERMS, 0) < 0))
		return errno_result(-1);
	/* An ordinary user can't give a file away, and some storage lets nobody. */
	if (fchownat(fd, name, st->st_uid, st->st_gid, AT_SYMLINK_NOFOLLOW) < 0 && errno != EPERM &&
	    errno != EINVAL)
		return errno_result(-1);
	return 0;
}

// NOLINTNEXTLINE(misc-no-recursion): COPY_DEPTH_MAX bounds it
static int tree_copy(struct view *view, int from_fd, const char *from, int to_fd, const char *to, int depth)
{
	struct change change = { .kind = CHANGE_CREATE };
	struct stat st;
	int r = depth > COPY_DEPTH_MAX ? -ELOOP : examine(from_fd, from, &st);

	if (r != 0)
		return r;
	change.mode = st.st_mode;
	change.length = st.st_size;
	r = quota_enter(view->quota, &change);
	if (r < 0)
		return r;
	r = inode_copy(from_fd, from, &st, to_fd, to);
	quota_leave(view->quota, &change, r);
	if (r == 0 && S_ISDIR(st.st_mode)) {
		AUTO(close) int copy_fd = open_beneath(to_fd, to, O_PATH | O_DIRECTORY, 0);
		AUTO(closedir) DIR *stream = dir_open_beneath(from_fd, from);
		struct dirent *entry;

		if (!stream || copy_fd < 0)
			return stream ? copy_fd : errno_result(-1);
		while (r == 0 && (r = dir_next(stream, &entry)) > 0)
			r = tree_copy(view, dirfd(stream), entry->d_name, copy_fd, entry->d_name, depth + 1);
	}
	return r < 0 ? r : attributes_copy(&st, to_fd, to);
}

/* Only beside an original: without one, a copy is from a split that was cut short, and is still needed. */
static void copies_remove(struct view *view, int fd)
{
	struct stat st;

	for (const struct git_name *git = git_names; git < git_names + GIT_NAME_COUNT; git++)
		if (git->copy && examine(fd, git->name, &st) == 0)
			entry_remove(view, fd, git->copy);
}

int git_split_prepare(struct view *view, int fd)
{
	struct stat st;
	int r = 0;

	copies_remove(view, fd);
	for (const struct git_name *git = git_names; r == 0 && git < git_names + GIT_NAME_COUNT; git++)
		if (git->copy && examine(fd, git->name, &st) != -ENOENT)
			r = tree_copy(view, fd, git->name, fd, git->copy, 0);
	if (r < 0)
		copies_remove(view, fd);
	return r;
}

/* Returns 1, or 0 if from is missing. -EUCLEAN: both exist, and neither is ours to replace. */
static int name_move(int fd, const char *from, const char *to)
{
	struct stat st;
	int r = examine(fd, from, &st);

	if (r < 0)
		return r == -ENOENT ? 0 : r;
	r = examine(fd, to, &st);
	if (r != -ENOENT)
		return r < 0 ? r : -EUCLEAN;
	return errno_result(renameat(fd, from, fd, to)) ?: 1;
}

static int copies_install(int fd)
{
	int r = 0;

	for (const struct git_name *git = git_names; r >= 0 && git < git_names + GIT_NAME_COUNT; git++)
		if (git->copy)
			r = name_move(fd, git->copy, git->name);
	return r < 0 ? r : 0;
}

/* The mark is made while trusted git's names are missing, so no view takes a copy for the jobs' file. */
int git_split_commit(struct view *view, int fd)
{
	bool was_moved[GIT_NAME_COUNT] = { 0 };
	int r = 0;

	for (size_t i = 0; r >= 0 && i < GIT_NAME_COUNT; i++) {
		r = name_move(fd, git_names[i].name, git_names[i].stored);
		was_moved[i] = r > 0;
	}
	if (r >= 0)
		r = text_write(view, fd, GIT_SPLIT_MARK, 0644, "", 0);
	if (r >= 0)
		return copies_install(fd);
	for (size_t i = 0; i < GIT_NAME_COUNT; i++)
		if (was_moved[i])
			name_move(fd, git_names[i].stored, git_names[i].name);
	copies_remove(view, fd);
	return r;
}

struct config_file {
	char *text;
	size_t size;
	struct stat st;
};

static void auto_config_file_clear(struct config_file *file)
{
	free(file->text);
}

static int config_read(int dir_fd, const char *name, struct config_file *file)
{
	AUTO(close) int fd = open_beneath(dir_fd, name, O_RDONLY | O_NONBLOCK, 0);
	int r = fd < 0 ? fd : errno_result(fstat(fd, &file->st));

	if (r < 0)
		return r;
	return S_ISREG(file->st.st_mode) ? io_read_all(fd, GIT_CONFIG_MAX, &file->text, &file->size)
					 : -EINVAL;
}

bool git_split_has_generated_config(int fd)
{
	AUTO(config_file_clear) struct config_file file = { 0 };

	return config_read(fd, GIT_CONFIG_NAME, &file) >= 0 && git_config_is_generated(file.text, file.size);
}

static bool is_empty_dir(int fd, const char *name)
{
	AUTO(closedir) DIR *stream = dir_open_beneath(fd, name);
	struct dirent *entry;

	return stream && dir_next(stream, &entry) == 0;
}

bool git_split_is_needed(int fd)
{
	for (const struct git_name *git = git_names; git < git_names + GIT_NAME_COUNT; git++) {
		AUTO(config_file_clear) struct config_file file = { 0 };
		int r = config_read(fd, git->name, &file);

		if (r >= 0 ? !git_config_is_harmless(file.text, file.size)
			   : r != -ENOENT && !is_empty_dir(fd, git->name))
			return true;
	}
	return false;
}

/* lost is the config that the draft replaces, or NULL. */
static int draft_install(struct view *view, int fd, const struct stat *lost)
{
	struct change change = {
		.kind = CHANGE_RENAME, .lost = lost, .lost_dir_fd = fd, .lost_name = GIT_CONFIG_NAME
	};
	int r = quota_enter(view->quota, &change);

	if (r < 0)
		return r;
	r = errno_result(renameat(fd, GIT_CONFIG_DRAFT, fd, GIT_CONFIG_NAME));
	quota_leave(view->quota, &change, r);
	return r;
}

int git_split_update_config(struct view *view, int fd)
{
	AUTO(config_file_clear) struct config_file trusted = { 0 };
	AUTO(config_file_clear) struct config_file jobs = { 0 };
	AUTO(buffer_clear) struct buffer new = { 0 };
	int r = config_read(fd, GIT_CONFIG_NAME, &trusted);

	/* A split that was cut short may have left the owner's as a copy. */
	if (r == -ENOENT)
		r = copies_install(fd) ?: config_read(fd, GIT_CONFIG_NAME, &trusted);
	if (r != -ENOENT && (r < 0 || !git_config_is_generated(trusted.text, trusted.size)))
		return r;
	r = config_read(fd, GIT_CONFIG_STORED, &jobs);
	if (r < 0 || (r = git_config_filter(jobs.text, jobs.size, &new)) < 0)
		return r;
	if (trusted.text && trusted.size == buffer_size(&new) && trusted.st.st_mode == jobs.st.st_mode &&
	    memcmp(trusted.text, buffer_front(&new), trusted.size) == 0)
		return 0;
	r = entry_remove(view, fd, GIT_CONFIG_DRAFT);
	r = r
		    ?: text_write(view, fd, GIT_CONFIG_DRAFT, jobs.st.st_mode, buffer_front(&new),
				  buffer_size(&new));
	return r ?: draft_install(view, fd, trusted.text ? &trusted.st : NULL);
}

static int check_shows_nothing(struct view *view, int fd)
{
	AUTO(closedir) DIR *stream = dir_open(fd);
	struct dirent *entry;
	int r;

	if (!stream)
		return errno_result(-1);
	while ((r = dir_next(stream, &entry)) > 0) {
		const char *name = entry->d_name;

		if (git_name_find_stored(name) || !(git_name_find(name) || git_name_is_reserved(name) ||
						    silly_rename_is_hidden(view, name, entry->d_ino)))
			return -ENOTEMPTY;
	}
	return r;
}

static bool is_written_after(int fd, const char *name, const struct stat *mark)
{
	struct stat st;

	return examine(fd, name, &st) == 0 &&
	       (st.st_mtim.tv_sec != mark->st_mtim.tv_sec ? st.st_mtim.tv_sec > mark->st_mtim.tv_sec
							  : st.st_mtim.tv_nsec > mark->st_mtim.tv_nsec);
}

/* Whether a person has changed trusted git's copy since the split. No job had that, so no history has. */
static bool is_owners_work(int fd, const struct git_name *git)
{
	AUTO(closedir) DIR *stream = dir_open_beneath(fd, git->name);
	struct dirent *entry;
	struct stat mark;

	if (!git->copy || examine(fd, GIT_SPLIT_MARK, &mark) < 0)
		return false;
	while (stream && dir_next(stream, &entry) > 0)
		if (is_written_after(dirfd(stream), entry->d_name, &mark))
			return true;
	return !stream && is_written_after(fd, git->name, &mark) &&
	       !(strcmp(git->name, GIT_CONFIG_NAME) == 0 && git_split_has_generated_config(fd));
}

static int entry_set_aside(struct view *view, int fd, const char *name)
{
	AUTO(close) int to_fd = storage_open_dir(view->volume, view->context->state_fd, SET_ASIDE_DIR);
	char aside[64], random[9];
	int r = to_fd < 0 ? to_fd : io_random_hex(random, sizeof(random));

	if (r < 0)
		return r;
	snprintf(aside, sizeof(aside), "%s-%s", name, random);
	r = errno_result(renameat(fd, name, to_fd, aside));
	if (r == 0)
		log_line("a job removed a repository whose \"%s\" was changed on the volume; that is now "
			 "\"%s/" SET_ASIDE_DIR "/%s\"",
			 name, view->context->state_path, aside);
	quota_doubt(view->quota);
	return r;
}

int git_split_clear(struct view *view, int fd)
{
	int r = check_shows_nothing(view, fd);

	for (const struct git_name *git = git_names; r == 0 && git < git_names + GIT_NAME_COUNT; git++) {
		r = is_owners_work(fd, git) ? entry_set_aside(view, fd, git->name)
					    : entry_remove(view, fd, git->name);
		if (r == 0 && git->copy)
			r = entry_remove(view, fd, git->copy);
	}
	r = r ?: entry_remove(view, fd, GIT_CONFIG_DRAFT);
	return r ?: entry_remove(view, fd, GIT_SPLIT_MARK);
}

static int folder_make(struct view *view, int fd, const char *name)
{
	struct change change = { .kind = CHANGE_CREATE, .mode = S_IFDIR };
	int r = quota_enter(view->quota, &change);

	if (r < 0)
		return r;
	r = errno_result(mkdirat(fd, name, 0755));
	quota_leave(view->quota, &change, r);
	return r;
}

static int placeholder_draft(struct view *view, int parent_fd)
{
	static const char *const folders[] = { "objects", "refs", "empty" };
	int r = folder_make(view, parent_fd, GIT_CONFIG_DRAFT);
	AUTO(close) int fd = r ?: open_beneath(parent_fd, GIT_CONFIG_DRAFT, O_PATH | O_DIRECTORY, 0);

	if (fd < 0)
		return fd;
	for (size_t i = 0; r == 0 && i < COUNT_OF(folders); i++)
		r = folder_make(view, fd, folders[i]);
	if (r == 0)
		r = text_write(view, fd, GIT_CONFIG_NAME, 0644, GIT_PLACEHOLDER_CONFIG,
			       strlen(GIT_PLACEHOLDER_CONFIG));
	return r ?: text_write(view, fd, "HEAD", 0644, PLACEHOLDER_HEAD, strlen(PLACEHOLDER_HEAD));
}

/* It comes and goes in one step, because trusted git fails on half a repository. */
int git_placeholder_add(struct view *view, int fd, const char *name)
{
	int r = entry_remove(view, fd, GIT_CONFIG_DRAFT) ?: placeholder_draft(view, fd);

	if (r == 0)
		r = storage_rename_to_new(fd, GIT_CONFIG_DRAFT, fd, name);
	if (r < 0)
		entry_remove(view, fd, GIT_CONFIG_DRAFT);
	return r;
}

bool git_placeholder_is_unused(int parent_fd, const char *name)
{
	AUTO(close) int fd = open_beneath(parent_fd, name, O_PATH | O_DIRECTORY, 0);
	AUTO(config_file_clear) struct config_file head = { 0 };

	return fd >= 0 && is_empty_dir(fd, "objects") && config_read(fd, "HEAD", &head) >= 0 &&
	       head.size == strlen(PLACEHOLDER_HEAD) && memcmp(head.text, PLACEHOLDER_HEAD, head.size) == 0;
}

int git_placeholder_remove(struct view *view, int fd, const char *name)
{
	int r = entry_remove(view, fd, GIT_CONFIG_DRAFT);

	if (r < 0 || !git_placeholder_is_unused(fd, name))
		return r;
	return errno_result(renameat(fd, name, fd, GIT_CONFIG_DRAFT))
		       ?: entry_remove(view, fd, GIT_CONFIG_DRAFT);
}
