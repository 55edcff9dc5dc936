#include "fs/view/locks/wal.h"

#include <stdio.h>
#include <string.h>

#include "fs/view/cache/cache-policy.h"

/* From SQLite's file format. */
#define PENDING_BYTE 0x40000000
#define MAGIC "SQLite format 3"
#define WRITE_VERSION_AT 18
#define VERSION_WAL 2
#define SHM_SUFFIX "-shm"
#define SHM_IN_USE_BYTE 128

/* Cuts that suffix off. False if it has another. */
static bool name_cut_shm(char *name)
{
	char *suffix = strrchr(name, '-');

	if (!suffix || strcmp(suffix, SHM_SUFFIX) != 0)
		return false;
	*suffix = 0;
	return true;
}

static bool header_says_wal(const struct view *view, int fd)
{
	char header[WRITE_VERSION_AT + 1];

	if (!view->volume->is_local)
		posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	return pread(fd, header, sizeof(header), 0) == sizeof(header) &&
	       memcmp(header, MAGIC, sizeof(MAGIC)) == 0 && header[WRITE_VERSION_AT] == VERSION_WAL;
}

/* SQLite begins each use of a database with a read lock on one byte. While that is held, the mode stays. */
bool wal_begins(const struct handle *handle, const struct lock_range *range, int fd)
{
	struct view *view = handle->view;
	struct inode_name name;

	if (range->first == PENDING_BYTE && range->last == PENDING_BYTE)
		return range->type == F_RDLCK && header_says_wal(view, fd);
	if (range->first != SHM_IN_USE_BYTE || range->last != SHM_IN_USE_BYTE ||
	    !inodes_name(view->inodes, handle->inode, 0, &name))
		return false;
	inodes_put(view->inodes, name.dir);
	return name_cut_shm(name.text);
}

void wal_reload(struct view *view, struct inode *taken)
{
	static const char *const suffixes[] = { "-wal", SHM_SUFFIX };
	struct inode_name name;
	char beside[NAME_MAX + 1];

	if (!inodes_name(view->inodes, taken, 0, &name))
		return;
	name_cut_shm(name.text);
	for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
		if (snprintf(beside, sizeof(beside), "%s%s", name.text, suffixes[i]) <= NAME_MAX)
			cache_reload_name(view, name.dir, beside);
	}
	inodes_put(view->inodes, name.dir);
}
