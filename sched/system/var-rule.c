#include "sched/system/var-rule.h"

#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "base/glob.h"
#include "base/io.h"
#include "base/path.h"
#include "sched/system/etc-rule.h"
#include "sched/system/var-forms.h"

#define LINK_DEPTH_MAX 4
#define WALK_ENTRIES_MAX 50000
#define TMPFILES_FOLDER "/usr/lib/tmpfiles.d"
#define KNOWN_DEPTH_MAX 32
#define KNOWN_ENTRIES_MAX 500000
#define STRAYS_MAX 256 /* each costs a mount; a folder with more is left out */
#define STAMPS_MAX 256 /* for each folder of /var/lib or /var/cache */
#define SHIPPED_SIZE_MAX (16 << 20)
#define DPKG_INFO DPKG_FOLDER "/info"

/* Within GEMS_FOLDER, each gem's own. */
static const char *const gem_patterns[] = { "*/gems/*", "*/extensions/*/*/*", NULL };

/* In DPKG_INFO, after the name of a package and a dot. */
static const char *const control_files[] = { "list",      "md5sums",   "triggers", "shlibs",   "symbols",
					     "conffiles", "preinst",   "postinst", "prerm",    "postrm",
					     "config",    "templates", "clilibs",  "starlibs", NULL };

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

static bool any_fits(const char *const *patterns, const char *path, bool (*fits)(const char *, const char *))
{
	while (*patterns && !fits(*patterns, path))
		patterns++;
	return *patterns;
}

struct stray_walk {
	const struct var_search *search;
	const char *folder;
	const struct var_form *forms;
	struct shipped packages, files;
	bool has_read_files;
	char path[PATH_MAX];
	size_t depth, entries, strays, stamps;
};

static int walk_add_stray(struct stray_walk *walk, const struct stat *status)
{
	if (++walk->strays > STRAYS_MAX)
		return -E2BIG;
	return walk->search->found_stray(walk->search->data, walk->path, status->st_ino);
}

/* RubyGems keeps no checksums, but it writes a gem's specification after the gem's files. */
static bool gem_read_time(const char *relative, struct timespec *ret)
{
	char path[PATH_MAX];
	struct stat status;

	snprintf(path, sizeof(path), GEMS_FOLDER "/%.*s/specifications/%s.gemspec",
		 (int)strcspn(relative, "/"), relative, basename(relative));
	if (lstat(path, &status) < 0)
		return false;
	*ret = status.st_mtim;
	return true;
}

static bool is_control_file(const struct stray_walk *walk, const char *name)
{
	const char *dot = strrchr(name, '.');
	char package[NAME_MAX + 1];

	if (!dot || !any_fits(control_files, dot + 1, glob_stars_match))
		return false;
	snprintf(package, sizeof(package), "%.*s", (int)(dot - name), name);
	package[strcspn(package, ":")] = 0;
	return shipped_has(&walk->packages, package);
}

/* All packages' checksums are many megabytes, so only those named after the folder are read. */
static void walk_read_checksums(struct stray_walk *walk)
{
	AUTO(closedir) DIR *info = opendir(DPKG_INFO);
	char path[PATH_MAX];

	walk->has_read_files = true;
	for (struct dirent *entry; info && dir_next(info, &entry) > 0;) {
		if (!strstr(entry->d_name, basename(walk->folder)) ||
		    !glob_stars_match("*.md5sums", entry->d_name))
			continue;
		snprintf(path, sizeof(path), DPKG_INFO "/%s", entry->d_name);
		if (shipped_load(&walk->files, path, var_file_parse) < 0)
			return;
	}
}

static bool is_as_shipped(struct stray_walk *walk, int dir_fd, const char *name)
{
	const char *in_var = path_beneath(walk->path, "/var");
	AUTO(free) char *data = NULL;
	AUTO(close) int fd = -1;
	size_t size = 0;

	if (!walk->has_read_files)
		walk_read_checksums(walk);
	if (!shipped_has(&walk->files, in_var) || name_suggests_secret(name))
		return false;
	fd = open_beneath(dir_fd, name, O_RDONLY | O_NONBLOCK, 0);
	return fd >= 0 && io_read_all(fd, SHIPPED_SIZE_MAX, &data, &size) >= 0 &&
	       shipped_is_unchanged(&walk->files, in_var, data, size) && !data_holds_private_key(data, size);
}

static bool file_belongs(struct stray_walk *walk, int dir_fd, const char *name, const struct stat *status,
			 const struct timespec *installed)
{
	struct timespec time = status->st_mtim;

	if (installed)
		return time.tv_sec != installed->tv_sec ? time.tv_sec < installed->tv_sec
							: time.tv_nsec <= installed->tv_nsec;
	return S_ISREG(status->st_mode) &&
	       (var_forms_match(walk->forms, dir_fd, path_beneath(walk->path, walk->folder)) ||
		(is_public(status) && is_as_shipped(walk, dir_fd, name)));
}

static int walk_folder(struct stray_walk *walk, int dir_fd, const char *name,
		       const struct timespec *installed);

/* installed is when the gem that the entry lies in was, or NULL. */
static int walk_entry(struct stray_walk *walk, int dir_fd, const char *name, const struct timespec *installed)
{
	const char *relative = path_beneath(walk->path, walk->folder);
	bool has_gems = !strcmp(walk->folder, GEMS_FOLDER);
	struct timespec time;
	struct stat status;

	if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || S_ISLNK(status.st_mode))
		return 0;
	if (!S_ISDIR(status.st_mode))
		return file_belongs(walk, dir_fd, name, &status, installed) ? 0
									    : walk_add_stray(walk, &status);
	if (walk->depth == KNOWN_DEPTH_MAX || faccessat(dir_fd, name, R_OK | X_OK, 0) < 0)
		return walk_add_stray(walk, &status);
	if (installed)
		return walk_folder(walk, dir_fd, name, installed);
	if (walk->stamps++ < STAMPS_MAX)
		stamps_add(walk->search->stamps, walk->path);
	if (has_gems && any_fits(gem_patterns, relative, glob_matches))
		return gem_read_time(relative, &time) ? walk_folder(walk, dir_fd, name, &time)
						      : walk_add_stray(walk, &status);
	if (!walk->forms || var_forms_reach(walk->forms, relative) ||
	    (has_gems && any_fits(gem_patterns, relative, glob_meets)))
		return walk_folder(walk, dir_fd, name, NULL);
	return walk_add_stray(walk, &status);
}

/* -E2BIG: it can't be vouched for. */
static int walk_folder(struct stray_walk *walk, int dir_fd, const char *name,
		       const struct timespec *installed)
{
	AUTO(closedir)
	DIR *dir = dir_adopt(
		errno_result(openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)));
	size_t length = strlen(walk->path);
	bool is_info = !strcmp(walk->path, DPKG_INFO);
	int r = dir ? 0 : -E2BIG;

	for (struct dirent *entry; r == 0 && dir_next(dir, &entry) > 0;) {
		if (is_info && entry->d_type != DT_DIR && is_control_file(walk, entry->d_name))
			continue;
		if (++walk->entries > KNOWN_ENTRIES_MAX ||
		    snprintf(walk->path + length, PATH_MAX - length, "/%s", entry->d_name) >=
			    (int)(PATH_MAX - length))
			return -E2BIG;
		walk->depth++;
		r = walk_entry(walk, dirfd(dir), entry->d_name, installed);
		walk->depth--;
	}
	return r;
}

static int search_strays(const struct var_search *search, const char *folder, const struct var_form *forms)
{
	struct stray_walk walk = { .search = search, .folder = folder, .forms = forms };
	int r = strcmp(folder, DPKG_FOLDER) ? 0
					    : shipped_load(&walk.packages, DPKG_STATUS, package_name_parse);

	snprintf(walk.path, sizeof(walk.path), "%s", folder);
	stamps_add(search->stamps, folder);
	r = r ?: walk_folder(&walk, AT_FDCWD, folder, NULL);
	shipped_clear(&walk.packages);
	shipped_clear(&walk.files);
	if (r < 0)
		return r == -E2BIG ? 0 : r;
	return search->found(search->data, folder);
}

static int search_entry(const struct var_search *search, char *path)
{
	const struct var_form *forms = var_forms_find(path);
	struct stat status;

	/* Process 1 shows its index alone. Searching /usr/share/man for links would take milliseconds. */
	if (!strcmp(path, "/var/cache/man"))
		return 0;
	if (forms || (is_part_of_usr(path) && lstat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
		      tree_is_public(path)))
		return search_strays(search, path, forms);
	return 0;
}

static int search_folder(const struct var_search *search, const char *parent)
{
	AUTO(closedir) DIR *dir = path_beneath(parent, search->volume_path) ? NULL : opendir(parent);
	int r = 0;

	for (struct dirent *entry; r == 0 && dir && dir_next(dir, &entry) > 0;) {
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "%s/%s", parent, entry->d_name);
		if (!path_beneath(search->volume_path, path))
			r = search_entry(search, path);
	}
	return r;
}

static int search_tmpfiles(const struct var_search *search, const char *name)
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
		r = search->found(search->data, path);
	}
	fclose(stream);
	return r;
}

int var_rule_search(const struct var_search *search)
{
	AUTO(closedir) DIR *tmpfiles = opendir(TMPFILES_FOLDER);
	int r = search_folder(search, "/var/lib") ?: search_folder(search, "/var/cache");

	for (struct dirent *entry; r == 0 && tmpfiles && dir_next(tmpfiles, &entry) > 0;)
		r = search_tmpfiles(search, entry->d_name);
	return r;
}
