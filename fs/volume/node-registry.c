#include "fs/volume/node-registry.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/storage.h"

#define REGISTRY_DIR "roster"
#define ENDS_DIR "ended"
#define END_KEPT_SECONDS ((time_t)90 * 24 * 3600)

static int json_store(int fd, const json_t *value)
{
	AUTO(free) char *text = json_dumps(value, JSON_COMPACT);
	int r = text ? io_write_all(fd, text, strlen(text)) : -ENOMEM;

	return r < 0 ? r : errno_result(fsync(fd));
}

/* -EBADMSG: it is not JSON, as after a crash while it was being written. */
static int json_fetch(const struct volume *volume, int dir_fd, const char *name, json_t **ret)
{
	AUTO(free) char *text = NULL;
	int r = storage_read(volume, dir_fd, name, &text);

	if (r < 0)
		return r;
	*ret = json_loads(text, 0, NULL);
	return *ret ? 0 : -EBADMSG;
}

int node_registry_join(const struct volume *volume, const char *name, const json_t *entry,
		       struct fault *fault)
{
	AUTO(close) int dir_fd = storage_open_dir(volume, volume->state_fd, REGISTRY_DIR);
	AUTO(storage_unlock) int fd = dir_fd < 0 ? dir_fd : storage_lock(volume, dir_fd, name, LOCK_EX);
	int r = fd < 0 ? fd : json_store(fd, entry);

	return r < 0 ? fault_set(fault, r, "join the volume's roster") : fd_take(&fd);
}

void node_registry_leave(const struct volume *volume, const char *name, int fd)
{
	AUTO(close) int dir_fd = storage_open_dir(volume, volume->state_fd, REGISTRY_DIR);

	if (dir_fd >= 0)
		unlinkat(dir_fd, name, 0);
	auto_storage_unlock(&fd);
}

int node_registry_each_dead(const struct volume *volume, const char *own_name,
			    bool (*visit)(void *data, const json_t *entry), void *data, struct fault *fault)
{
	AUTO(close) int dir_fd = storage_open_dir(volume, volume->state_fd, REGISTRY_DIR);
	AUTO(closedir) DIR *dir = dir_fd < 0 ? NULL : dir_open(dir_fd);
	struct dirent *item;
	int r;

	if (!dir)
		return fault_set(fault, dir_fd < 0 ? dir_fd : -errno, "read the volume's roster");
	while ((r = dir_next(dir, &item)) > 0) {
		const char *name = item->d_name;
		AUTO(json_decref) json_t *entry = NULL;
		AUTO(storage_unlock) int fd = -1;

		/* NFS renames a file that is removed while open to .nfs*. */
		if (name[0] == '.' || !strcmp(name, own_name))
			continue;
		fd = storage_lock(volume, dir_fd, name, LOCK_EX | LOCK_NB);
		r = fd < 0 ? fd : json_fetch(volume, dir_fd, name, &entry);
		if ((r >= 0 || r == -EBADMSG) && visit(data, entry))
			unlinkat(dir_fd, name, 0);
	}
	return r < 0 ? fault_set(fault, r, "read the volume's roster") : 0;
}

static void ends_prune(int dir_fd)
{
	AUTO(closedir) DIR *dir = dir_open(dir_fd);

	if (dir)
		dir_prune(dir, clock_wall_us() / 1000000 - END_KEPT_SECONDS);
}

/* A torn write reads as no JSON, and the entry that it was for is still there to be tried again. */
int node_registry_write_end(const struct volume *volume, const char *name, const json_t *end,
			    struct fault *fault)
{
	AUTO(close) int dir_fd = storage_open_dir(volume, volume->state_fd, ENDS_DIR);
	AUTO(close)
	int fd = dir_fd < 0 ? dir_fd : open_beneath(dir_fd, name, O_WRONLY | O_CREAT | O_TRUNC, 0600);
	int r = fd < 0 ? fd : json_store(fd, end);

	if (r >= 0)
		r = dir_sync(dir_fd);
	if (r < 0)
		return fault_set(fault, r, "write to \".workfs/" ENDS_DIR "\"");
	ends_prune(dir_fd);
	return 0;
}

json_t *node_registry_read_end(const struct volume *volume, const char *name)
{
	AUTO(close) int dir_fd = storage_open_dir(volume, volume->state_fd, ENDS_DIR);
	json_t *end = NULL;

	if (dir_fd >= 0)
		json_fetch(volume, dir_fd, name, &end);
	return end;
}
