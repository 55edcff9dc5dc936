#include "sched/ops/mount-record.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "base/guard.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "base/path.h"

#define RECORD_BYTES_MAX (64 * 1024)
#define NAME_SIZE 48
#define FIELDS "{s:I, s:o, s:o, s:s, s:[I, I], s:[I, I], s:b, s:I, s:[I, I], s:b, s:i}"

/* The folder is there only while it has records, which is how "workfs stop" knows of them. */
static pthread_mutex_t folder_lock = PTHREAD_MUTEX_INITIALIZER;

static const char *record_name(const struct mount_record *record, char name[NAME_SIZE])
{
	snprintf(name, NAME_SIZE, "%lld.json", (long long)record->number);
	return name;
}

static int folder_open(const struct node *node)
{
	return open_beneath(node->runtime_fd, MOUNTS_FOLDER, O_RDONLY | O_DIRECTORY, 0);
}

int mount_record_save(const struct node *node, const struct mount_record *record, struct fault *fault)
{
	AUTO(json_decref)
	json_t *json = json_pack(
		FIELDS, "number", (json_int_t)record->number, "path", jsonx_bytes(record->path), "volume",
		jsonx_bytes(node->volume->path), "context", record->key.context, "inodes",
		(json_int_t)record->key.folder_ino, (json_int_t)record->key.state_ino, "owner",
		(json_int_t)record->owner.uid, (json_int_t)record->owner.gid, "read_only", record->read_only,
		"socket", (json_int_t)record->socket_number, "jobs_owner", (json_int_t)record->jobs_owner.uid,
		(json_int_t)record->jobs_owner.gid, "shares", record->shares, "layers", record->layers);
	AUTO(free) char *text = json_dumps(json, 0);
	GUARD(&folder_lock);
	AUTO(close) int fd = -1;
	char name[NAME_SIZE];
	int r = -ENOMEM;

	mkdirat(node->runtime_fd, MOUNTS_FOLDER, 0700);
	fd = folder_open(node);
	if (text)
		r = fd < 0 ? fd : file_replace(fd, fd, record_name(record, name), text, NULL);
	return r < 0 ? fault_set(fault, r, "record the mount in \"%s\"", node->runtime_path) : 0;
}

void mount_record_remove(const struct node *node, const struct mount_record *record)
{
	GUARD(&folder_lock);
	AUTO(close) int fd = folder_open(node);
	char name[NAME_SIZE];

	unlinkat(fd, record_name(record, name), 0);
	unlinkat(node->runtime_fd, MOUNTS_FOLDER, AT_REMOVEDIR);
}

/* 1: it is this volume's; 0: another's. */
static int record_read(const struct node *node, int dir_fd, const char *name, struct mount_record *ret)
{
	AUTO(close) int fd = open_beneath(dir_fd, name, O_RDONLY | O_NONBLOCK, 0);
	AUTO(free) char *text = NULL;
	AUTO(free) char *volume = NULL;
	AUTO(json_decref) json_t *json = NULL;
	json_int_t number, socket_number, inodes[2], ids[4];
	json_t *path, *volume_json;
	int read_only, shares, layers;
	const char *context;
	size_t size;

	if (fd >= 0 && io_read_all(fd, RECORD_BYTES_MAX, &text, &size) >= 0)
		json = json_loadb(text, size, 0, NULL);
	if (json_unpack(json, FIELDS, "number", &number, "path", &path, "volume", &volume_json, "context",
			&context, "inodes", &inodes[0], &inodes[1], "owner", &ids[0], &ids[1], "read_only",
			&read_only, "socket", &socket_number, "jobs_owner", &ids[2], &ids[3], "shares",
			&shares, "layers", &layers) < 0 ||
	    jsonx_bytes_get(volume_json, &volume) < 0)
		return -EBADMSG;
	*ret = (struct mount_record){ .number = number,
				      .key = { .folder_ino = inodes[0], .state_ino = inodes[1] },
				      .owner = { (uid_t)ids[0], (gid_t)ids[1] },
				      .read_only = read_only,
				      .socket_number = socket_number,
				      .jobs_owner = { (uid_t)ids[2], (gid_t)ids[3] },
				      .shares = shares,
				      .layers = layers };
	snprintf(ret->key.context, sizeof(ret->key.context), "%s", context);
	if (strcmp(volume, node->volume->path) != 0 || node->config->binds)
		return 0;
	return jsonx_bytes_get(path, &ret->path) ?: 1;
}

/* The user chooses the runtime folder, so what is no record may be theirs. */
void mount_records_each(const struct node *node, void (*found)(struct mount_record *record, void *data),
			void *data)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(node->runtime_fd, MOUNTS_FOLDER);

	for (struct dirent *entry; dir && dir_next(dir, &entry) > 0;) {
		struct mount_record record;
		int r = record_read(node, dirfd(dir), entry->d_name, &record);

		if (r > 0)
			found(&record, data);
		else if (r == 0)
			mount_record_remove(node, &record);
	}
}
