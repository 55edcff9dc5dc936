/*
 * A stamp is what a path leads to, and when that last changed. A folder's stamp also vouches for the names
 * that it has and lacks, but not for where a link among them leads. The folders above a stamp are passages,
 * of which only the permissions count: process 1 masks nothing behind one that it can't enter.
 */
#include "sched/helpers/host-snapshot.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/dir.h"
#include "base/glob.h"
#include "base/io.h"
#include "base/path.h"
#include "sched/init/host-paths.h"
#include "sched/system/stamps.h"

#define MOUNT_TABLE_MAX (16U << 20)
#define WILDCARDS "*?[\\"

struct host_snapshot {
	const struct node *node;
	struct stamps stamps; /* its error ends the snapshot */
	uint64_t system_version;
	json_t *hidden;
	int mounts_fd;
	char *mounts;
	bool mounts_differ;
};

/* Returns whether the path leads anywhere. */
static bool snapshot_stamp(struct host_snapshot *snapshot, const char *path)
{
	char real[PATH_MAX];

	if (!stamps_add(&snapshot->stamps, path))
		return false;
	if (!realpath(path, real))
		return true;
	for (char *slash; (slash = strrchr(real, '/')) != real;) {
		*slash = 0;
		if (stamps_have(&snapshot->stamps, real))
			break;
		stamps_add_passage(&snapshot->stamps, real);
	}
	return !snapshot->stamps.error;
}

static bool snapshot_join(struct host_snapshot *snapshot, char path[PATH_MAX], const char *folder,
			  const char *name)
{
	if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
		snapshot->stamps.error = -ENAMETOOLONG;
	return !snapshot->stamps.error;
}

/* Stamps the folder. NULL if it can't be listed, which is an error unless the same holds for process 1. */
static DIR *snapshot_open(struct host_snapshot *snapshot, const char *path)
{
	DIR *folder;

	if (!snapshot_stamp(snapshot, path))
		return NULL;
	folder = opendir(path);
	if (!folder && errno != ENOTDIR && errno != EACCES)
		snapshot->stamps.error = -errno;
	return folder;
}

static const struct dirent *snapshot_next(struct host_snapshot *snapshot, DIR *folder)
{
	struct dirent *entry = NULL;
	int r = folder && !snapshot->stamps.error ? dir_next(folder, &entry) : 0;

	if (r < 0)
		snapshot->stamps.error = r;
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
			snapshot->stamps.error = -ENOMEM;
		else if (descends)
			snapshot_matches(snapshot, child, name, true);
		else
			snapshot_stamp(snapshot, child);
	}
}

/* From the root, process 1 searches what it shows besides /usr. The system copy's version vouches for /etc.
 */
static void snapshot_matches_anywhere(struct host_snapshot *snapshot, const char *name)
{
	char path[PATH_MAX];

	snapshot_matches(snapshot, ALTERNATIVES_PATH, name, true);
	for (size_t i = 0; i < COUNT_OF(outlined_folders); i++) {
		const char *copy = system_copy_path(snapshot->node->system), *parent = outlined_folders[i];
		AUTO(closedir)
		DIR *outline = i != OUTLINED_RUN && snapshot_join(snapshot, path, copy, parent)
				       ? opendir(path)
				       : NULL;

		for (const struct dirent *entry; (entry = snapshot_next(snapshot, outline));)
			if (snapshot_join(snapshot, path, parent, entry->d_name))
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
		snapshot->stamps.error = -ENOTSUP;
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

	for (size_t i = 0; i < COUNT_OF(own); i++) {
		if (own[i])
			snapshot_stamp(snapshot, own[i]);
	}
	for (size_t i = 0; i < COUNT_OF(system_paths); i++)
		snapshot_stamp(snapshot, system_paths[i]);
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
	snapshot->mounts_fd = -1;
	if (system_copy_refresh(node->system, &snapshot->system_version, &(struct fault){ 0 }) < 0)
		return -EIO;
	snapshot->mounts_fd = errno_result(open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC));
	snapshot->stamps.error = snapshot->mounts_fd < 0 ? snapshot->mounts_fd
							 : snapshot_read_mounts(snapshot, &snapshot->mounts);
	snapshot->hidden = credentials_hidden_paths(node->config->credentials);
	snapshot_shown(snapshot);
	if (masks->programs[0])
		snapshot_programs(snapshot, masks->programs);
	for (char **pattern = masks->paths; *pattern; pattern++)
		snapshot_denied(snapshot, *pattern);
	if (snapshot->stamps.error)
		return snapshot->stamps.error;
	*ret = TAKE(snapshot);
	return 0;
}

void host_snapshot_free(struct host_snapshot *snapshot)
{
	if (!snapshot)
		return;
	stamps_clear(&snapshot->stamps);
	json_decref(snapshot->hidden);
	fd_close(&snapshot->mounts_fd);
	free(snapshot->mounts);
	free(snapshot);
}

bool host_snapshot_is_current(struct host_snapshot *snapshot)
{
	AUTO(json_decref)
	json_t *hidden = credentials_hidden_paths(snapshot->node->config->credentials);
	AUTO(free) char *mounts = NULL;
	uint64_t version;

	if (system_copy_refresh(snapshot->node->system, &version, &(struct fault){ 0 }) < 0 ||
	    version != snapshot->system_version || !stamps_are_current(&snapshot->stamps))
		return false;
	if (!json_equal(hidden, snapshot->hidden))
		return false;
	/* Linux reports each change to the table once. */
	if (poll(&(struct pollfd){ .fd = snapshot->mounts_fd, .events = POLLPRI }, 1, 0) != 0)
		snapshot->mounts_differ |=
			snapshot_read_mounts(snapshot, &mounts) < 0 || strcmp(mounts, snapshot->mounts) != 0;
	return !snapshot->mounts_differ;
}
