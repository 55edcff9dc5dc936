#include "fs/view/gate/git-index.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "fs/volume/storage.h"

/* In the context's state: an empty file for each git directory, with the time of the jobs' last index. */
#define TIMES_DIR ".index-times"
#define TIMES_MAX 65521

/* The name goes by the folder's inode, and so follows a move. */
static bool time_name(int fd, char ret[NAME_MAX])
{
	struct stat st;

	if (fstat(fd, &st) < 0)
		return false;
	snprintf(ret, NAME_MAX, "%u", (unsigned)(st.st_ino % TIMES_MAX));
	return true;
}

static void mtime_copy(const struct stat *from, int fd, const char *name)
{
	utimensat(fd, name, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, from->st_mtim },
		  AT_SYMLINK_NOFOLLOW);
}

void git_index_note_time(struct view *view, int fd)
{
	AUTO(close) int times_fd = storage_open_dir(view->volume, view->context->state_fd, TIMES_DIR);
	char name[NAME_MAX];
	struct stat index;

	if (times_fd < 0 || !time_name(fd, name) ||
	    fstatat(fd, GIT_INDEX_NAME, &index, AT_SYMLINK_NOFOLLOW) < 0)
		return;
	AUTO(close) int time_fd = open_beneath(times_fd, name, O_WRONLY | O_CREAT, 0666);

	if (time_fd >= 0)
		mtime_copy(&index, times_fd, name);
}

void git_index_restore_time(struct view *view, int fd)
{
	char name[NAME_MAX], path[sizeof(TIMES_DIR) + NAME_MAX];
	struct stat index, noted;

	if (!time_name(fd, name))
		return;
	snprintf(path, sizeof(path), TIMES_DIR "/%s", name);
	/* Opening them makes NFS fetch their times anew. */
	AUTO(close) int time_fd = open_beneath(view->context->state_fd, path, O_RDONLY, 0);

	if (time_fd < 0 || fstat(time_fd, &noted) < 0)
		return;
	AUTO(close) int index_fd = open_beneath(fd, GIT_INDEX_NAME, O_RDONLY | O_NONBLOCK, 0);

	if (index_fd >= 0 && fstat(index_fd, &index) == 0 && index.st_mtime > noted.st_mtime)
		mtime_copy(&noted, fd, GIT_INDEX_NAME);
}
