#include "sched/init/masks.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "base/dir.h"
#include "base/path.h"
#include "sched/init/cover.h"
#include "sched/init/host-paths.h"
#include "sched/sandbox/job-user.h"

/* Programs that do what the name by which they were started says. */
static const char *const multi_call_names[] = { "busybox", "toybox", "coreutils", "rustup", "ccache" };

struct paths {
	char **items;
	size_t count;
};

struct program_search {
	struct paths folders; /* real, and each once */
	struct paths found;   /* covered only at the end, since a cover cuts the links that lead through it */
	struct stat shell, ls;
};

static int paths_add(struct paths *paths, const char *path)
{
	char **items;

	for (size_t i = 0; i < paths->count; i++)
		if (!strcmp(paths->items[i], path))
			return 0;
	items = reallocarray(paths->items, paths->count + 1, sizeof(*items));
	if (!items)
		return -ENOMEM;
	paths->items = items;
	items[paths->count] = strdup(path);
	if (!items[paths->count])
		return -ENOMEM;
	paths->count++;
	return 0;
}

static void auto_paths_clear(struct paths *paths)
{
	while (paths->count)
		free(paths->items[--paths->count]);
	free(paths->items);
}

static void auto_program_search_clear(struct program_search *search)
{
	auto_paths_clear(&search->folders);
	auto_paths_clear(&search->found);
}

static int add_folder(const char *path, void *data)
{
	char real[PATH_MAX];
	struct stat status;

	if (stat(path, &status) < 0 || !realpath(path, real))
		return cover_is_unreachable(errno) ? 0 : -errno;
	return S_ISDIR(status.st_mode) ? paths_add(data, real) : 0;
}

static int find_folders(const struct init_settings *settings, struct paths *folders)
{
	int result = 0;

	for (size_t i = 0; i < COUNT_OF(system_folders) && !result; i++)
		result = cover_search("", system_folders[i], add_folder, folders);
	for (char **folder = settings->bin; *folder && !result; folder++)
		result = add_folder(*folder, folders);
	for (char **path = settings->paths; *path; path++)
		for (size_t i = 0; i < COUNT_OF(extra_folders) && !result; i++)
			result = cover_search(*path, extra_folders[i], add_folder, folders);
	return result;
}

static bool is_same_file(const struct stat *left, const struct stat *right)
{
	return left->st_ino == right->st_ino && left->st_dev == right->st_dev;
}

/* Whether other is name with a version, a flavour or a target: nc.openbsd, python3.11, x86_64-linux-gnu-gcc.
 */
static bool is_variant(const char *other, const char *name)
{
	for (const char *at = other; (at = strstr(at, name)); at++)
		if ((at == other || at[-1] == '-') && !isalpha((unsigned char)at[strlen(name)]))
			return true;
	return false;
}

static bool is_multi_call(const char *other)
{
	for (size_t i = 0; i < COUNT_OF(multi_call_names); i++)
		if (is_variant(other, multi_call_names[i]))
			return true;
	return false;
}

static bool is_alternative(const char *path)
{
	char destination[PATH_MAX] = "";

	return readlink(path, destination, PATH_MAX - 1) > 0 && strstr(destination, "etc/alternatives/");
}

static int find_links_in(const char *path, const struct stat *file, struct paths *links)
{
	AUTO(closedir) DIR *folder = opendir(path);
	int result = 0, listed = 0;

	if (!folder)
		return cover_is_unreachable(errno) ? 0 : -errno;
	for (struct dirent *entry; !result && (listed = dir_next(folder, &entry)) > 0;) {
		AUTO(free) char *link = NULL;
		struct stat status;

		if (entry->d_ino != file->st_ino ||
		    fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
		    !is_same_file(&status, file))
			continue;
		link = path_join(path, entry->d_name);
		result = link ? paths_add(links, link) : -ENOMEM;
	}
	return listed < 0 && !cover_is_unreachable(-listed) ? listed : result;
}

/* One unrelated name is taken for an alias. More, as bzip2 has, are taken for programs of their own. */
static int add_hard_links(struct program_search *search, const char *name, const struct stat *file)
{
	AUTO(paths_clear) struct paths links = { 0 };
	size_t unrelated = 0;
	int result = 0;

	for (size_t i = 0; i < search->folders.count && !result; i++)
		result = find_links_in(search->folders.items[i], file, &links);
	for (size_t i = 0; i < links.count; i++)
		if (!is_variant(basename(links.items[i]), name))
			unrelated += is_multi_call(basename(links.items[i])) ? 2 : 1;
	for (size_t i = 0; i < links.count && !result; i++)
		if (unrelated <= 1 || is_variant(basename(links.items[i]), name))
			result = paths_add(&search->found, links.items[i]);
	return result;
}

/* path ends with a name that is denied. */
static int add_program(struct program_search *search, const char *path)
{
	const char *name = basename(path), *real_name;
	char real[PATH_MAX];
	struct stat file;
	bool is_needed;

	if (stat(path, &file) < 0 || !realpath(path, real))
		return cover_is_unreachable(errno) ? 0 : -errno;
	if (!S_ISREG(file.st_mode) || !(file.st_mode & 0111))
		return 0;
	real_name = basename(real);
	/* Every script is run by bash; and where ls is busybox, so is everything else. */
	is_needed = is_same_file(&file, &search->shell) ||
		    (is_multi_call(name) && is_same_file(&file, &search->ls));
	if (is_needed && (is_variant(real_name, name) || !strcmp(name, basename(JOB_USER_SHELL))))
		return 0;
	if (is_needed ||
	    (!is_variant(real_name, name) && (is_multi_call(real_name) || !is_alternative(path))))
		return paths_add(&search->found, path);
	return paths_add(&search->found, real) ?: file.st_nlink > 1 ? add_hard_links(search, name, &file) : 0;
}

static int add_copies(struct program_search *search, const struct init_settings *settings, const char *name)
{
	int result = 0;

	for (size_t i = 0; i < search->folders.count && !result; i++) {
		AUTO(free) char *path = path_join(search->folders.items[i], name);

		result = path ? add_program(search, path) : -ENOMEM;
	}
	for (char **path = settings->paths; *path && !result; path++)
		if (!strcmp(basename(*path), name))
			result = add_program(search, *path);
	return result;
}

static int mask_programs(const struct init_settings *settings, struct fault *fault)
{
	AUTO(program_search_clear) struct program_search search = { 0 };
	int result = find_folders(settings, &search.folders);

	/* One that is missing stays zeroed, and equals no file. */
	stat(JOB_USER_SHELL, &search.shell);
	stat("/bin/ls", &search.ls);
	for (char **name = settings->denied_programs; *name && !result; name++)
		result = *basename(*name) ? add_copies(&search, settings, basename(*name)) : 0;
	if (result < 0)
		return fault_set(fault, result, "look for denied programs");
	for (size_t i = 0; i < search.found.count; i++) {
		result = cover_name(search.found.items[i]);
		if (result < 0)
			return fault_set(fault, result, "mask \"%s\"", search.found.items[i]);
	}
	return 0;
}

/* How much of pattern is whole names without a wildcard. */
static size_t literal_length(const char *pattern)
{
	size_t length = strcspn(pattern, "*?[\\");

	while (length && pattern[length] && pattern[length] != '/')
		length--;
	return length;
}

int masks_resolve(struct init_settings *settings, struct fault *fault)
{
	size_t count = 0;

	while (settings->denied_paths[count])
		count++;
	settings->denied_starts = calloc(count + 1, sizeof(char *));
	if (!settings->denied_starts)
		return fault_set(fault, -ENOMEM, "resolve the denied paths");
	for (size_t i = 0; i < count; i++) {
		const char *pattern = settings->denied_paths[i];
		AUTO(free) char *start = NULL, *real = NULL;

		/* Links there are anyone's to make, and could turn the mask on a system folder. */
		if (path_beneath(pattern, settings->volume_path) || path_beneath(pattern, "/tmp"))
			continue;
		start = strndup(pattern, literal_length(pattern));
		real = start ? realpath(start, NULL) : NULL;
		if (!real && errno == ENOMEM)
			return fault_set(fault, -ENOMEM, "resolve \"%s\"", pattern);
		if (real && strcmp(real, start) != 0)
			settings->denied_starts[i] = TAKE(real);
	}
	return 0;
}

int masks_apply(const struct init_settings *settings, struct fault *fault)
{
	int result;

	if (*settings->denied_programs && mask_programs(settings, fault) < 0)
		return fault->code;
	for (size_t i = 0; settings->denied_paths[i]; i++) {
		const char *pattern = settings->denied_paths[i], *start = settings->denied_starts[i];

		result = cover_matches("", pattern);
		if (!result && start)
			result = cover_matches(start, pattern + literal_length(pattern));
		if (result == -E2BIG || result == -ENOSPC) {
			fault_say(fault, result, "mask \"%s\": there are too many files", pattern);
			return fault_remedy(fault, "narrow that rule in settings.json, or sandbox.paths");
		}
		if (result < 0)
			return fault_set(fault, result, "mask \"%s\"", pattern);
	}
	result = cover_finish();
	return result < 0 ? fault_set(fault, result, "finish the masks") : 0;
}
