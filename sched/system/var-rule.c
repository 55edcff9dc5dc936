#include "sched/system/var-rule.h"

#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "sched/system/etc-rule.h"
#include "sched/system/package-records.h"

#define LINK_DEPTH_MAX 4
#define WALK_ENTRIES_MAX 50000
#define TMPFILES_FOLDER "/usr/lib/tmpfiles.d"

/* Programs name these themselves, so no link leads to them. */
static const char *const known_folders[] = {
	"/var/cache/fontconfig", "/var/cache/man",     "/var/lib/dpkg",
	"/var/lib/gems",         "/var/lib/sgml-base", "/var/lib/texmf",
};

static bool is_public(const struct stat *status)
{
	if (status->st_uid != 0)
		return false;
	if (S_ISDIR(status->st_mode))
		return (status->st_mode & S_IRWXO) == (S_IROTH | S_IXOTH);
	return S_ISLNK(status->st_mode) || (S_ISREG(status->st_mode) && (status->st_mode & S_IROTH));
}

/* A service's data has a user of its own, something that is kept from others, or credentials. */
static bool tree_is_public(char *path)
{
	FTS *walk = fts_open((char *[]){ path, NULL }, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, NULL);
	bool is_so = walk != NULL;
	dev_t device = 0;
	FTSENT *entry;

	for (int count = 0; is_so && (entry = fts_read(walk)); count++) {
		is_so = count < WALK_ENTRIES_MAX && entry->fts_info != FTS_NS && entry->fts_info != FTS_ERR &&
			is_public(entry->fts_statp) && !name_suggests_secret(entry->fts_name);
		if (is_so && count == 0)
			device = entry->fts_statp->st_dev;
		else if (is_so && entry->fts_info == FTS_D)
			is_so = entry->fts_statp->st_dev == device;
	}
	if (walk)
		fts_close(walk);
	return is_so;
}

/* Debian makes every link from /usr to /var absolute. Nothing is examined that the listing tells enough of.
 */
static bool leads_into(int dir_fd, const char *name, unsigned char type, const char *folder, int depth)
{
	char destination[PATH_MAX] = "";
	AUTO(closedir) DIR *dir = NULL;

	if ((type == DT_LNK || type == DT_UNKNOWN) && readlinkat(dir_fd, name, destination, PATH_MAX - 1) > 0)
		return path_beneath(destination, folder);
	if ((type == DT_DIR || type == DT_UNKNOWN) && depth < LINK_DEPTH_MAX)
		dir = dir_adopt(
			errno_result(openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)));
	for (struct dirent *entry; dir && dir_next(dir, &entry) > 0;)
		if (leads_into(dirfd(dir), entry->d_name, entry->d_type, folder, depth + 1))
			return true;
	return false;
}

/* Whether a link in /usr/lib/NAME or /usr/share/NAME leads into the folder, which has the same name. */
static bool is_part_of_usr(const char *folder)
{
	char lib[PATH_MAX], share[PATH_MAX];

	snprintf(lib, sizeof(lib), "/usr/lib/%s", basename(folder));
	snprintf(share, sizeof(share), "/usr/share/%s", basename(folder));
	return leads_into(AT_FDCWD, lib, DT_UNKNOWN, folder, 0) ||
	       leads_into(AT_FDCWD, share, DT_UNKNOWN, folder, 0);
}

static bool is_shown(char *path)
{
	struct stat status;

	for (size_t i = 0; i < COUNT_OF(known_folders); i++)
		if (!strcmp(path, known_folders[i]))
			return true;
	return is_part_of_usr(path) && lstat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
	       tree_is_public(path);
}

static int search_folder(const char *parent, const char *volume_path, var_rule_found *found, void *data)
{
	AUTO(closedir) DIR *dir = path_beneath(parent, volume_path) ? NULL : opendir(parent);
	int r = 0;

	for (struct dirent *entry; r == 0 && dir && dir_next(dir, &entry) > 0;) {
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "%s/%s", parent, entry->d_name);
		if (!path_beneath(volume_path, path) && is_shown(path))
			r = found(data, path);
	}
	return r;
}

static int search_tmpfiles(const char *name, var_rule_found *found, void *data)
{
	AUTO(free) char *line = NULL;
	char path[PATH_MAX];
	size_t capacity = 0;
	FILE *stream;
	int r = 0;

	snprintf(path, sizeof(path), TMPFILES_FOLDER "/%s", name);
	stream = fopen(path, "re");
	if (!stream)
		return 0;
	while (r == 0 && getline(&line, &capacity, stream) > 0) {
		const char *service = tmpfiles_parse_service(line);

		if (!service || strlen(service) > NAME_MAX)
			continue;
		snprintf(path, sizeof(path), "/run/%s", service);
		r = found(data, path);
	}
	fclose(stream);
	return r;
}

int var_rule_search(const char *volume_path, var_rule_found *found, void *data)
{
	AUTO(closedir) DIR *tmpfiles = opendir(TMPFILES_FOLDER);
	int r = search_folder("/var/lib", volume_path, found, data)
			?: search_folder("/var/cache", volume_path, found, data);

	for (struct dirent *entry; r == 0 && tmpfiles && dir_next(tmpfiles, &entry) > 0;)
		r = search_tmpfiles(entry->d_name, found, data);
	return r;
}
