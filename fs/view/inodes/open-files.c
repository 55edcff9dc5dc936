#include "fs/view/inodes/open-files.h"

#include <fcntl.h>

#include "fs/history/store.h"
#include "fs/view/inodes/resolve.h"

struct open_file *open_files_find(struct open_files *files, uint64_t dev, uint64_t ino)
{
	uint64_t hash = file_hash(dev, ino);

	TABLE_EACH (file, &files->table, hash, struct open_file, item)
		if (file->dev == dev && file->ino == ino)
			return file;
	return NULL;
}

struct open_file *open_files_add(struct open_files *files, struct handle *handle, struct open_file **spare)
{
	const struct identity *identity = &handle->inode->identity;
	struct open_file *file = open_files_find(files, identity->dev, identity->ino);

	if (!file) {
		file = TAKE(*spare);
		file->dev = identity->dev;
		file->ino = identity->ino;
		list_init(&file->handles);
		list_append(&files->all, &file->of_all);
		table_add(&files->table, &file->item, file_hash(file->dev, file->ino));
	}
	list_append(&file->handles, &handle->of_file);
	return file;
}

bool open_files_remove(struct open_files *files, struct handle *handle)
{
	struct open_file *file =
		open_files_find(files, handle->inode->identity.dev, handle->inode->identity.ino);
	bool was_orphan = file->is_orphan;

	list_remove(&handle->of_file);
	if (!list_is_empty(&file->handles))
		return false;
	list_remove(&file->of_all);
	table_remove(&files->table, &file->item);
	free(file);
	return was_orphan;
}

/* To learn the times, NFS first writes back the file's data. */
static int examine(struct open_file *file, struct statx *ret)
{
	struct handle *handle = CONTAINER_OF(file->handles.next, struct handle, of_file);
	struct stat kept;

	if (statx(handle->pin->fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, ret) < 0)
		return -errno;
	if (ret->stx_nlink == 1 &&
	    kept_stat(handle->view->context, identity_number(handle->view, &handle->inode->identity),
		      &kept) == 0)
		ret->stx_nlink = 0;
	return 0;
}

struct amount open_files_find_orphans(struct open_files *files)
{
	struct amount sum = { 0 };
	struct statx status;

	LIST_EACH (file, &files->all, struct open_file, of_all) {
		/* An error means that another NFS client removed it, and that its data is gone. */
		if (examine(file, &status) < 0) {
			file->is_orphan = false;
		} else if (status.stx_nlink == 0) {
			file->is_orphan = true;
			sum = amount_add(sum, amount_of(status.stx_mode, status.stx_size));
		}
	}
	return sum;
}

void open_files_write_back(struct open_files *files, uint64_t period)
{
	struct statx status;

	LIST_EACH (file, &files->all, struct open_file, of_all)
		if (file->period == period)
			examine(file, &status);
}
