#include "fs/view/locks/wal.h"

#include <stdio.h>
#include <string.h>

#include "fs/view/cache/cache-policy.h"

/* From SQLite's file format. */
#define PENDING_BYTE 0x40000000
#define MAGIC "SQLite format 3"
#define WRITE_VERSION_AT 18
#define VERSION_WAL 2

bool wal_is_first_lock(const struct lock_range *range)
{
	return range->type == F_RDLCK && range->first == PENDING_BYTE && range->last == PENDING_BYTE;
}

bool wal_is_database(const struct view *view, int fd)
{
	char header[WRITE_VERSION_AT + 1];

	if (!view->volume->is_local)
		posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	return pread(fd, header, sizeof(header), 0) == sizeof(header) &&
	       memcmp(header, MAGIC, sizeof(MAGIC)) == 0 && header[WRITE_VERSION_AT] == VERSION_WAL;
}

void wal_reload(struct view *view, struct inode *database)
{
	static const char *const suffixes[] = { "-wal", "-shm" };
	struct inode_name name;
	char beside[NAME_MAX + 1];

	if (!inodes_name(view->inodes, database, 0, &name))
		return;
	for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
		if (snprintf(beside, sizeof(beside), "%s%s", name.text, suffixes[i]) <= NAME_MAX)
			cache_reload_name(view, name.dir, beside);
	}
	inodes_put(view->inodes, name.dir);
}
