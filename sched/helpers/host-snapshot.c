/*
 * A stamp is what a path leads to, and when that last changed. A folder's stamp also vouches for the names
 * that it has and lacks, but not for where a link among them leads. The folders above a stamp are passages,
 * of which only the permissions count: process 1 masks nothing behind one that it can't enter.
 */
#include "sched/helpers/host-snapshot.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/dir.h"
#include "base/glob.h"
#include "base/io.h"
#include "base/path.h"
#include "sched/init/host-paths.h"

#define STAMPS_MAX 2048
#define MOUNT_TABLE_MAX (16U << 20)
#define WILDCARDS "*?[\\"

/* File times move with the kernel's tick, and on some filesystems only in whole seconds. */
#define TICK_US 20000
#define COARSE_TICK_US 2000000

struct state {
	int64_t error, device, inode, mode, user, group, changed_ns;
};

struct stamp {
	char *path;
	bool is_passage;
	struct state state;
};

struct host_snapshot {
	const struct node *node;
	struct stamp *stamps;
	size_t count;
	json_t *hidden;
	int mounts_fd;
	char *mounts;
	int error; /* the first, which ends the snapshot */
};

static struct state state_read(const char *path, bool is_passage)
{
	struct stat status;

	if (stat(path, &status) < 0)
		return (struct state){ .error = errno };
	return (struct state){
		.device = (int64_t)status.st_dev,
		.inode = (int64_t)status.st_ino,
		.mode = status.st_mode,
		.user = status.st_uid,
		.group = status.st_gid,
		.changed_ns = is_passage ? 0 : status.st_ctim.tv_sec * 1000000000LL + status.st_ctim.tv_nsec,
	};
}

static bool snapshot_add(struct host_snapshot *snapshot, const char *path, bool is_passage)
{
	int64_t now_us = clock_node_us();
	struct stamp stamp = { .is_passage = is_passage, .state = state_read(path, is_passage) }, *stamps;
	int64_t changed_ns = stamp.state.changed_ns;

	if (llabs(now_us - changed_ns / 1000) < (changed_ns % 1000000000 ? TICK_US : COARSE_TICK_US))
		snapshot->error = snapshot->error ?: -EAGAIN;
	if (snapshot->count == STAMPS_MAX)
		snapshot->error = -E2BIG;
	if (snapshot->error)
		return false;
	stamps = reallocarray(snapshot->stamps, snapshot->count + 1, sizeof(*stamps));
	snapshot->stamps = stamps ?: snapshot->stamps;
	stamp.path = stamps ? strdup(path) : NULL;
	if (stamp.path)
		stamps[snapshot->count++] = stamp;
	else
		snapshot->error = -ENOMEM;
	return !snapshot->error && !stamp.state.error;
}

static bool snapshot_has(const struct host_snapshot *snapshot, const char *path)
{
	for (size_t i = snapshot->count; i-- > 0;) {
		if (strcmp(snapshot->stamps[i].path, path) == 0)
			return true;
	}
	return false;
}

/* Returns whether the path leads anywhere. */
static bool snapshot_stamp(struct host_snapshot *snapshot, const char *path)
{
	char real[PATH_MAX];

	if (!snapshot_add(snapshot, path, false))
		return false;
	if (!realpath(path, real))
		return true;
	for (char *slash; (slash = strrchr(real, '/')) != real;) {
		*slash = 0;
		if (snapshot_has(snapshot, real))
			break;
		snapshot_add(snapshot, real, true);
	}
	return !snapshot->error;
}

static bool snapshot_join(struct host_snapshot *snapshot, char path[PATH_MAX], const char *folder,
			  const char *name)
{
	if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
		snapshot->error = -ENAMETOOLONG;
	return !snapshot->error;
}

/* Stamps the folder. NULL if it can't be listed, which is an error unless the same holds for process 1. */
static DIR *snapshot_open(struct host_snapshot *snapshot, const char *path)
{
	DIR *folder;

	if (!snapshot_stamp(snapshot, path))
		return NULL;
	folder = opendir(path);
	if (!folder && errno != ENOTDIR && errno != EACCES)
		snapshot->error = -errno;
	return folder;
}

static const struct dirent *snapshot_next(struct host_snapshot *snapshot, DIR *folder)
{
	struct dirent *entry = NULL;
	int r = folder && !snapshot->error ? dir_next(folder, &entry) : 0;

	if (r < 0)
		snapshot->error = r;
	return entry;
}

static void snapshot_programs_in(struct host_snapshot *snapshot, const char *folder, char *const *names)
{
	char path[PATH_MAX];

	if (!snapshot_stamp(snapshot, folder))
		return;
	for (; *names && snapshot_join(snapshot, path, folder, *names); names++) {
		if (lstat(path, &(struct stat){ 0 }) == 0)
			snapshot_stamp(snapshot, path);
	}
}

/* One name of the pattern may be a star. */
static void snapshot_program_folders(struct host_snapshot *snapshot, const char *root, const char *pattern,
				     char *const *names)
{
	const char *star = strchr(pattern, '*');
	AUTO(closedir) DIR *folder = NULL;
	char start[PATH_MAX], child[PATH_MAX], path[PATH_MAX];

	if (!snapshot_join(snapshot, start, root, pattern))
		return;
	if (!star) {
		snapshot_programs_in(snapshot, start, names);
		return;
	}
	start[strlen(start) - strlen(star)] = 0;
	folder = snapshot_open(snapshot, start);
	for (const struct dirent *entry; (entry = snapshot_next(snapshot, folder));) {
		if (entry->d_type == DT_REG || !snapshot_join(snapshot, child, start, entry->d_name) ||
		    !snapshot_join(snapshot, path, child, star + 1))
			continue;
		snapshot_programs_in(snapshot, path, names);
	}
}

static void snapshot_programs(struct host_snapshot *snapshot, char *const *names)
{
	const struct config *config = snapshot->node->config;

	for (size_t i = 0; i < COUNT_OF(system_folders); i++)
		snapshot_program_folders(snapshot, "", system_folders[i], names);
	for (char **folder = config->sandbox_bin; *folder; folder++)
		snapshot_programs_in(snapshot, *folder, names);
	for (char **path = config->sandbox_paths; *path; path++)
		for (size_t i = 0; i < COUNT_OF(extra_folders); i++)
			snapshot_program_folders(snapshot, *path, extra_folders[i], names);
}

static void snapshot_matches(struct host_snapshot *snapshot, const char *path, const char *name, bool is_deep)
{
	AUTO(closedir) DIR *folder = snapshot_open(snapshot, path);

	for (const struct dirent *entry; (entry = snapshot_next(snapshot, folder));) {
		bool descends = is_deep && (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN);
		AUTO(free) char *child = NULL;

		if (!descends && !glob_matches(name, entry->d_name))
			continue;
		child = path_join(path, entry->d_name);
		if (!child)
			snapshot->error = -ENOMEM;
		else if (descends)
			snapshot_matches(snapshot, child, name, true);
		else
			snapshot_stamp(snapshot, child);
	}
}

/* From the root, process 1 searches only what it shows of /etc, and sandbox.paths. */
static void snapshot_matches_anywhere(struct host_snapshot *snapshot, const char *name)
{
	AUTO(closedir) DIR *etc = snapshot_open(snapshot, "/etc");
	char path[PATH_MAX];

	for (const struct dirent *entry; (entry = snapshot_next(snapshot, etc));) {
		for (size_t i = 0; i < COUNT_OF(etc_entries); i++) {
			if (etc_entries[i][0] == entry->d_name[0] &&
			    glob_matches(etc_entries[i], entry->d_name) &&
			    snapshot_join(snapshot, path, "/etc", entry->d_name))
				snapshot_matches(snapshot, path, name, true);
		}
	}
	for (size_t i = 0; i < COUNT_OF(etc_entries); i++) {
		if (strchr(etc_entries[i], '/') && snapshot_join(snapshot, path, "/etc", etc_entries[i]))
			snapshot_matches(snapshot, path, name, true);
	}
	for (char **shown = snapshot->node->config->sandbox_paths; *shown; shown++)
		snapshot_matches(snapshot, *shown, name, true);
}

/* Cuts a last name of two stars off a path. */
static bool path_cut_any_depth(char *path)
{
	char *last = strrchr(path, '/');

	if (!last || strcmp(last, "/**") != 0)
		return false;
	*last = 0;
	return true;
}

/* Follows a path, or one name with wildcards in a folder or at any depth beneath it. */
static void snapshot_denied(struct host_snapshot *snapshot, const char *pattern)
{
	char path[PATH_MAX], *name;
	bool is_deep;

	/* The view has the say there. */
	if (path_beneath(pattern, snapshot->node->volume->path) || path_beneath(pattern, "/tmp") ||
	    !snapshot_join(snapshot, path, "", pattern + 1))
		return;
	path_cut_any_depth(path);
	if (path[0] && !strpbrk(path, WILDCARDS)) {
		snapshot_stamp(snapshot, path);
		return;
	}
	name = strrchr(path, '/');
	if (name)
		*name++ = 0;
	is_deep = path_cut_any_depth(path);
	if (!name || !name[0] || strpbrk(path, WILDCARDS) || strcmp(name, "**") == 0)
		snapshot->error = -ENOTSUP;
	else if (is_deep && !path[0])
		snapshot_matches_anywhere(snapshot, name);
	else
		snapshot_matches(snapshot, path[0] ? path : "/", name, is_deep);
}

/* A bind mount keeps the file that it was made of, and a mask goes with the name that it covered. */
static void snapshot_shown(struct host_snapshot *snapshot)
{
	const struct node *node = snapshot->node;
	const char *const own[] = { "/",
				    "/etc",
				    node->init_program,
				    node->runtime_path,
				    node->config_path,
				    node->config->stage_dir };
	char path[PATH_MAX];

	for (size_t i = 0; i < COUNT_OF(own); i++) {
		if (own[i])
			snapshot_stamp(snapshot, own[i]);
	}
	for (size_t i = 0; i < COUNT_OF(system_paths); i++)
		snapshot_stamp(snapshot, system_paths[i]);
	for (size_t i = 0; i < COUNT_OF(etc_entries); i++) {
		if (strchr(etc_entries[i], '/') && snapshot_join(snapshot, path, "/etc", etc_entries[i]))
			snapshot_stamp(snapshot, path);
	}
	for (char **shown = node->config->sandbox_paths; *shown; shown++)
		snapshot_stamp(snapshot, *shown);
	for (size_t i = 0; i < json_array_size(snapshot->hidden); i++)
		snapshot_stamp(snapshot, json_string_value(json_array_get(snapshot->hidden, i)));
}

int mount_table_read(int fd, char **ret)
{
	size_t size;

	return lseek(fd, 0, SEEK_SET) < 0 ? -EIO : io_read_all(fd, MOUNT_TABLE_MAX, ret, &size);
}

/* Without this node's own mounts, which come and go. */
static int snapshot_read_mounts(const struct host_snapshot *snapshot, char **ret)
{
	AUTO(free) char *table = NULL;
	int r = mount_table_read(snapshot->mounts_fd, &table);
	const char *source = snapshot->node->mount_source;
	size_t kept = 0, size;

	if (r < 0)
		return r;
	for (const char *line = table; *line; line += size) {
		size = strcspn(line, "\n");
		size += line[size] != 0;
		if (memmem(line, size, source, strlen(source)))
			continue;
		memmove(table + kept, line, size);
		kept += size;
	}
	table[kept] = 0;
	*ret = TAKE(table);
	return 0;
}

int host_snapshot_new(const struct node *node, const struct masks *masks, struct host_snapshot **ret)
{
	AUTO(host_snapshot_free) struct host_snapshot *snapshot = calloc(1, sizeof(*snapshot));

	if (!snapshot)
		return -ENOMEM;
	snapshot->node = node;
	snapshot->mounts_fd = errno_result(open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC));
	snapshot->error = snapshot->mounts_fd < 0 ? snapshot->mounts_fd
						  : snapshot_read_mounts(snapshot, &snapshot->mounts);
	snapshot->hidden = credentials_hidden_paths(node->config->credentials);
	snapshot_shown(snapshot);
	if (masks->programs[0])
		snapshot_programs(snapshot, masks->programs);
	for (char **pattern = masks->paths; *pattern; pattern++)
		snapshot_denied(snapshot, *pattern);
	if (snapshot->error)
		return snapshot->error;
	*ret = TAKE(snapshot);
	return 0;
}

void host_snapshot_free(struct host_snapshot *snapshot)
{
	if (!snapshot)
		return;
	while (snapshot->count > 0)
		free(snapshot->stamps[--snapshot->count].path);
	free(snapshot->stamps);
	json_decref(snapshot->hidden);
	fd_close(&snapshot->mounts_fd);
	free(snapshot->mounts);
	free(snapshot);
}

bool host_snapshot_is_current(const struct host_snapshot *snapshot)
{
	AUTO(json_decref)
	json_t *hidden = credentials_hidden_paths(snapshot->node->config->credentials);
	AUTO(free) char *mounts = NULL;

	for (size_t i = 0; i < snapshot->count; i++) {
		struct state now = state_read(snapshot->stamps[i].path, snapshot->stamps[i].is_passage);

		if (memcmp(&now, &snapshot->stamps[i].state, sizeof(now)) != 0)
			return false;
	}
	return json_equal(hidden, snapshot->hidden) && snapshot_read_mounts(snapshot, &mounts) == 0 &&
	       strcmp(mounts, snapshot->mounts) == 0;
}
