/*
 * A stamp is what a path leads to, and when that last changed. A folder's stamp also vouches for the names
 * that it has and lacks, but not for where a link among them leads. The folders above a stamp are passages,
 * of which only the permissions count: process 1 masks nothing behind one that it can't enter.
 */
#include "sched/jobs/survey.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/glob.h"
#include "base/io.h"
#include "base/path.h"
#include "sched/sandbox/host-paths.h"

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

struct survey {
	const struct scheduler *scheduler;
	struct stamp *stamps;
	size_t count;
	json_t *hidden;
	int mounts_fd;
	char *mounts;
	int error; /* the first, which ends the survey */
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

static bool survey_add(struct survey *survey, const char *path, bool is_passage)
{
	int64_t now_us = clock_node_us();
	struct stamp stamp = { .is_passage = is_passage, .state = state_read(path, is_passage) }, *stamps;
	int64_t changed_ns = stamp.state.changed_ns;

	if (llabs(now_us - changed_ns / 1000) < (changed_ns % 1000000000 ? TICK_US : COARSE_TICK_US))
		survey->error = survey->error ?: -EAGAIN;
	if (survey->count == STAMPS_MAX)
		survey->error = -E2BIG;
	if (survey->error)
		return false;
	stamps = reallocarray(survey->stamps, survey->count + 1, sizeof(*stamps));
	survey->stamps = stamps ?: survey->stamps;
	stamp.path = stamps ? strdup(path) : NULL;
	if (stamp.path)
		stamps[survey->count++] = stamp;
	else
		survey->error = -ENOMEM;
	return !survey->error && !stamp.state.error;
}

static bool survey_has(const struct survey *survey, const char *path)
{
	for (size_t i = survey->count; i-- > 0;) {
		if (strcmp(survey->stamps[i].path, path) == 0)
			return true;
	}
	return false;
}

/* Returns whether the path leads anywhere. */
static bool survey_stamp(struct survey *survey, const char *path)
{
	char real[PATH_MAX];

	if (!survey_add(survey, path, false))
		return false;
	if (!realpath(path, real))
		return true;
	for (char *slash; (slash = strrchr(real, '/')) != real;) {
		*slash = 0;
		if (survey_has(survey, real))
			break;
		survey_add(survey, real, true);
	}
	return !survey->error;
}

static bool survey_join(struct survey *survey, char path[PATH_MAX], const char *folder, const char *name)
{
	if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
		survey->error = -ENAMETOOLONG;
	return !survey->error;
}

/* Stamps the folder. NULL if it can't be listed, which is an error unless the same holds for process 1. */
static DIR *survey_open(struct survey *survey, const char *path)
{
	DIR *folder;

	if (!survey_stamp(survey, path))
		return NULL;
	folder = opendir(path);
	if (!folder && errno != ENOTDIR && errno != EACCES)
		survey->error = -errno;
	return folder;
}

static const struct dirent *survey_next(const struct survey *survey, DIR *folder)
{
	const struct dirent *entry;

	while (folder && !survey->error && (entry = readdir(folder))) {
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			return entry;
	}
	return NULL;
}

static void survey_programs_in(struct survey *survey, const char *folder, char *const *names)
{
	char path[PATH_MAX];

	if (!survey_stamp(survey, folder))
		return;
	for (; *names && survey_join(survey, path, folder, *names); names++) {
		if (lstat(path, &(struct stat){ 0 }) == 0)
			survey_stamp(survey, path);
	}
}

/* One name of the pattern may be a star. */
static void survey_program_folders(struct survey *survey, const char *root, const char *pattern,
				   char *const *names)
{
	const char *star = strchr(pattern, '*');
	AUTO(closedir) DIR *folder = NULL;
	char start[PATH_MAX], child[PATH_MAX], path[PATH_MAX];

	if (!survey_join(survey, start, root, pattern))
		return;
	if (!star) {
		survey_programs_in(survey, start, names);
		return;
	}
	start[strlen(start) - strlen(star)] = 0;
	folder = survey_open(survey, start);
	for (const struct dirent *entry; (entry = survey_next(survey, folder));) {
		if (entry->d_type == DT_REG || !survey_join(survey, child, start, entry->d_name) ||
		    !survey_join(survey, path, child, star + 1))
			continue;
		survey_programs_in(survey, path, names);
	}
}

static void survey_programs(struct survey *survey, char *const *names)
{
	const struct config *config = survey->scheduler->options.config;

	for (size_t i = 0; i < COUNT_OF(system_folders); i++)
		survey_program_folders(survey, "", system_folders[i], names);
	for (char **folder = config->sandbox_bin; *folder; folder++)
		survey_programs_in(survey, *folder, names);
	for (char **path = config->sandbox_paths; *path; path++)
		for (size_t i = 0; i < COUNT_OF(extra_folders); i++)
			survey_program_folders(survey, *path, extra_folders[i], names);
}

static void survey_matches(struct survey *survey, const char *path, const char *name, bool is_deep)
{
	AUTO(closedir) DIR *folder = survey_open(survey, path);

	for (const struct dirent *entry; (entry = survey_next(survey, folder));) {
		bool descends = is_deep && (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN);
		AUTO(free) char *child = NULL;

		if (!descends && !glob_matches(name, entry->d_name))
			continue;
		child = path_join(path, entry->d_name);
		if (!child)
			survey->error = -ENOMEM;
		else if (descends)
			survey_matches(survey, child, name, true);
		else
			survey_stamp(survey, child);
	}
}

/* From the root, process 1 searches only what it shows of /etc, and sandbox.paths. */
static void survey_matches_anywhere(struct survey *survey, const char *name)
{
	AUTO(closedir) DIR *etc = survey_open(survey, "/etc");
	char path[PATH_MAX];

	for (const struct dirent *entry; (entry = survey_next(survey, etc));) {
		for (size_t i = 0; i < COUNT_OF(etc_entries); i++) {
			if (etc_entries[i][0] == entry->d_name[0] &&
			    glob_matches(etc_entries[i], entry->d_name) &&
			    survey_join(survey, path, "/etc", entry->d_name))
				survey_matches(survey, path, name, true);
		}
	}
	for (size_t i = 0; i < COUNT_OF(etc_entries); i++) {
		if (strchr(etc_entries[i], '/') && survey_join(survey, path, "/etc", etc_entries[i]))
			survey_matches(survey, path, name, true);
	}
	for (char **shown = survey->scheduler->options.config->sandbox_paths; *shown; shown++)
		survey_matches(survey, *shown, name, true);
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
static void survey_denied(struct survey *survey, const char *pattern)
{
	char path[PATH_MAX], *name;
	bool is_deep;

	/* The view has the say there. */
	if (path_beneath(pattern, survey->scheduler->options.volume->path) || path_beneath(pattern, "/tmp") ||
	    !survey_join(survey, path, "", pattern + 1))
		return;
	path_cut_any_depth(path);
	if (path[0] && !strpbrk(path, WILDCARDS)) {
		survey_stamp(survey, path);
		return;
	}
	name = strrchr(path, '/');
	if (name)
		*name++ = 0;
	is_deep = path_cut_any_depth(path);
	if (!name || !name[0] || strpbrk(path, WILDCARDS) || strcmp(name, "**") == 0)
		survey->error = -ENOTSUP;
	else if (is_deep && !path[0])
		survey_matches_anywhere(survey, name);
	else
		survey_matches(survey, path[0] ? path : "/", name, is_deep);
}

/* A bind mount keeps the file that it was made of, and a mask goes with the name that it covered. */
static void survey_shown(struct survey *survey)
{
	const struct scheduler *scheduler = survey->scheduler;
	const char *const own[] = { "/", "/etc", scheduler->init_program, scheduler->options.runtime_path,
				    scheduler->options.config_path };
	char path[PATH_MAX];

	for (size_t i = 0; i < COUNT_OF(own); i++) {
		if (own[i])
			survey_stamp(survey, own[i]);
	}
	for (size_t i = 0; i < COUNT_OF(system_paths); i++)
		survey_stamp(survey, system_paths[i]);
	for (size_t i = 0; i < COUNT_OF(etc_entries); i++) {
		if (strchr(etc_entries[i], '/') && survey_join(survey, path, "/etc", etc_entries[i]))
			survey_stamp(survey, path);
	}
	for (char **shown = scheduler->options.config->sandbox_paths; *shown; shown++)
		survey_stamp(survey, *shown);
	for (size_t i = 0; i < json_array_size(survey->hidden); i++)
		survey_stamp(survey, json_string_value(json_array_get(survey->hidden, i)));
}

int mount_table_read(int fd, char **ret)
{
	size_t size;

	return lseek(fd, 0, SEEK_SET) < 0 ? -EIO : io_read_all(fd, MOUNT_TABLE_MAX, ret, &size);
}

/* Without this node's own mounts, which come and go. */
static int survey_read_mounts(const struct survey *survey, char **ret)
{
	AUTO(free) char *table = NULL;
	int r = mount_table_read(survey->mounts_fd, &table);
	const char *source = survey->scheduler->mount_source;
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

int survey_new(const struct scheduler *scheduler, const struct masks *masks, struct survey **ret)
{
	AUTO(survey_free) struct survey *survey = calloc(1, sizeof(*survey));

	if (!survey)
		return -ENOMEM;
	survey->scheduler = scheduler;
	survey->mounts_fd = errno_result(open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC));
	survey->error =
		survey->mounts_fd < 0 ? survey->mounts_fd : survey_read_mounts(survey, &survey->mounts);
	survey->hidden = credentials_hidden_paths(scheduler->options.config->credentials);
	survey_shown(survey);
	if (masks->programs[0])
		survey_programs(survey, masks->programs);
	for (char **pattern = masks->paths; *pattern; pattern++)
		survey_denied(survey, *pattern);
	if (survey->error)
		return survey->error;
	*ret = TAKE(survey);
	return 0;
}

void survey_free(struct survey *survey)
{
	if (!survey)
		return;
	while (survey->count > 0)
		free(survey->stamps[--survey->count].path);
	free(survey->stamps);
	json_decref(survey->hidden);
	fd_close(&survey->mounts_fd);
	free(survey->mounts);
	free(survey);
}

bool survey_is_current(const struct survey *survey)
{
	AUTO(json_decref)
	json_t *hidden = credentials_hidden_paths(survey->scheduler->options.config->credentials);
	AUTO(free) char *mounts = NULL;

	for (size_t i = 0; i < survey->count; i++) {
		struct state now = state_read(survey->stamps[i].path, survey->stamps[i].is_passage);

		if (memcmp(&now, &survey->stamps[i].state, sizeof(now)) != 0)
			return false;
	}
	return json_equal(hidden, survey->hidden) && survey_read_mounts(survey, &mounts) == 0 &&
	       strcmp(mounts, survey->mounts) == 0;
}
