#include "sched/init/system-steps.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/dir.h"
#include "base/path.h"
#include "fs/context/context.h"
#include "sched/init/cgroup-view.h"
#include "sched/init/host-paths.h"
#include "sched/init/var-tmp.h"

#define SERVICES_NAME ".services"
#define SERVICES_PATH "/run/" SERVICES_NAME
#define SHARED_SERVICES_PATH "/tmp/.run"

/* What runtimes count processors and size their pages by. */
static const char *const machine_facts[] = { "/sys/devices/system/cpu", "/sys/devices/system/node",
					     "/sys/kernel/mm/transparent_hugepage" };

static DIR *copy_open(struct mount_steps *steps, const char *path)
{
	return opendir(mount_steps_text(steps, "%s%s", steps->settings->system_copy, path));
}

static void add_host_path(struct mount_steps *steps, const char *path)
{
	struct stat status;

	if (!path_beneath(path, steps->settings->volume_path) && lstat(path, &status) == 0 &&
	    (S_ISDIR(status.st_mode) ? status.st_mode & S_IXOTH : S_ISREG(status.st_mode)))
		mount_steps_add(steps, (struct mount_step){ .kind = STEP_SHOW,
							    .target = path,
							    .is_file = S_ISREG(status.st_mode) });
}

/* What sandbox.paths names is shown whole. */
static void add_stray(struct mount_steps *steps, int dir_fd, const char *name)
{
	char path[PATH_MAX] = "";

	steps->out_of_memory |= readlinkat(dir_fd, name, path, PATH_MAX - 1) < 0 && errno != ENOENT;
	for (char **shown = steps->settings->paths; *shown; shown++)
		if (path_beneath(path, *shown))
			return;
	if (path[0])
		mount_steps_put(steps, STEP_MASK, mount_steps_text(steps, "%s", path), NULL);
}

static void add_var_folders(struct mount_steps *steps)
{
	AUTO(closedir) DIR *strays = copy_open(steps, "/" STRAYS_NAME);

	if (!strays)
		return;
	for (size_t i = 0; i < COUNT_OF(outlined_folders); i++) {
		AUTO(closedir) DIR *dir = i == OUTLINED_RUN ? NULL : copy_open(steps, outlined_folders[i]);

		for (struct dirent *entry; dir && dir_next(dir, &entry) > 0;)
			add_host_path(steps,
				      mount_steps_text(steps, "%s/%s", outlined_folders[i], entry->d_name));
	}
	for (struct dirent *entry; dir_next(strays, &entry) > 0;)
		add_stray(steps, dirfd(strays), entry->d_name);
}

void system_steps_add_state(struct mount_steps *steps)
{
	mount_steps_put(steps, STEP_FOLDER, "/run", NULL);
	mount_steps_put(steps, STEP_LINK, "/var/run", "/run");
	mount_steps_put(steps, STEP_LINK, "/var/lock", "/run/lock");
	for (size_t i = 0; i < COUNT_OF(machine_facts); i++)
		add_host_path(steps, machine_facts[i]);
	cgroup_view_plan(steps, STEP_FOLDER);
	add_var_folders(steps);
	/* The rest of its folder is a hundred others, which each rule with "**" would have to search. */
	add_host_path(steps, "/var/cache/man/index.db");
}

static void add_optional_link(struct mount_steps *steps, const char *path, const char *destination)
{
	mount_steps_add(steps, (struct mount_step){ .kind = STEP_LINK,
						    .target = path,
						    .source = destination,
						    .is_optional = true });
}

void system_steps_add_links(struct mount_steps *steps)
{
	AUTO(closedir) DIR *services = copy_open(steps, "/run");
	bool has_service = false;

	for (struct dirent *entry; services && dir_next(services, &entry) > 0; has_service = true)
		add_optional_link(steps, mount_steps_text(steps, "/run/%s", entry->d_name), SERVICES_NAME);
	if (has_service)
		add_optional_link(steps, SERVICES_PATH, SHARED_SERVICES_PATH);
	if (var_tmp_is_link(steps->settings->volume_path, steps->settings->paths))
		add_optional_link(
			steps, JOB_VAR_TMP,
			mount_steps_text(steps, "%s/" CONTEXT_VAR_TMP, steps->settings->context_path));
}

/* Whether one of the steps needs a link in the folder, at any depth, or a mount point that the copy lacks. */
static bool lacks_target(struct mount_steps *steps, const char *folder)
{
	for (const struct mount_step *step = steps->items; step < steps->items + steps->count; step++) {
		const char *rest = path_beneath(step->target, folder);

		if (rest && rest[0] && !step->is_optional && step->kind != STEP_MASK &&
		    (step->kind == STEP_LINK ||
		     lstat(mount_steps_text(steps, "%s%s", steps->settings->system_copy, step->target),
			   &(struct stat){ 0 }) < 0))
			return true;
	}
	return false;
}

/*
 * On the way to one of sandbox.paths, the host's link may lead through places that jobs don't see. So it goes
 * straight to its end if they see that, and otherwise gives way to the later step.
 */
static void add_copied_link(struct mount_steps *first, const struct mount_steps *rest, const char *path,
			    const char *source)
{
	bool is_on_the_way = false;
	char real[PATH_MAX];

	for (const struct mount_step *step = rest->items; step < rest->items + rest->count; step++)
		is_on_the_way |= step->kind == STEP_LINK && path_beneath(step->target, path);
	if (!is_on_the_way)
		mount_steps_copy_link(first, path, source);
	else if (realpath(path, real) && mount_steps_show(rest, real))
		mount_steps_put(first, STEP_LINK, path, mount_steps_text(first, "%s", real));
}

/* A folder that is to get more is made anew, with a mount for each entry. */
static int add_copied(struct mount_steps *first, struct mount_steps *rest, const char *path)
{
	const char *source = mount_steps_text(first, "%s%s", first->settings->system_copy, path);
	AUTO(closedir) DIR *dir = NULL;
	struct stat status;
	int r = 0;

	if (lstat(source, &status) < 0)
		return -errno;
	if (S_ISLNK(status.st_mode)) {
		add_copied_link(first, rest, path, source);
		return 0;
	}
	if (!S_ISDIR(status.st_mode) || !lacks_target(rest, path)) {
		mount_steps_add(first, (struct mount_step){ .kind = STEP_SHOW,
							    .target = path,
							    .source = source,
							    .is_file = !S_ISDIR(status.st_mode) });
		return 0;
	}
	dir = opendir(source);
	if (!dir)
		return -errno;
	mount_steps_put(first, STEP_FOLDER, path, NULL);
	for (struct dirent *entry; r == 0 && dir_next(dir, &entry) > 0;)
		r = add_copied(first, rest, mount_steps_text(first, "%s/%s", path, entry->d_name));
	return r;
}

int system_steps_insert_etc(struct mount_steps *steps, struct fault *fault)
{
	struct mount_steps all = *steps;
	int r;

	all.items = NULL;
	all.count = all.capacity = 0;
	r = add_copied(&all, steps, "/etc");
	for (size_t i = 0; i < steps->count; i++)
		mount_steps_add(&all, steps->items[i]);
	all.out_of_memory |= steps->out_of_memory;
	free(steps->items);
	*steps = all;
	return r < 0 ? fault_set(fault, r, "list \"%s/etc\"", steps->settings->system_copy) : 0;
}

/* Landlock's right to write there would reach a FIFO in a folder that is shown beneath it. */
static void add_unseal(struct mount_steps *steps, const char *folder, const char *options)
{
	for (char **path = steps->settings->paths; *path; path++) {
		char real[PATH_MAX];
		struct stat status;

		if (realpath(*path, real) && path_beneath(real, folder) && stat(real, &status) == 0 &&
		    (S_ISDIR(status.st_mode) || S_ISFIFO(status.st_mode)))
			return;
	}
	mount_steps_put(steps, STEP_UNSEAL, folder, options);
}

void system_steps_add_writable(struct mount_steps *steps)
{
	add_unseal(steps, "/run", "mode=755,size=64m,nr_inodes=16k");
	mount_steps_add(steps, (struct mount_step){
				       .kind = STEP_FOLDER, .target = "/run/lock", .is_optional = true });
	add_unseal(steps, JOB_VAR_TMP, "mode=1777,size=256m,nr_inodes=16k");
	cgroup_view_plan(steps, STEP_CGROUP);
}

void system_steps_place_services(bool is_background)
{
	if (lstat(SERVICES_PATH, &(struct stat){ 0 }) < 0 || access(SERVICES_PATH, F_OK) == 0 ||
	    (is_background && (mkdir(SHARED_SERVICES_PATH, 0755) == 0 || errno == EEXIST)))
		return;
	unlink(SERVICES_PATH);
	mkdir(SERVICES_PATH, 0755);
}

/* No folder can be renamed over a file, so one that a parallel job has just made stays in its place. */
static void move_aside(const char *path)
{
	char aside[PATH_MAX + sizeof(".moved-XXXXXX")];
	int fd;

	snprintf(aside, sizeof(aside), "%s.moved-XXXXXX", path);
	fd = mkostemp(aside, O_CLOEXEC);
	if (fd < 0)
		return;
	close(fd);
	if (rename(path, aside) < 0)
		unlink(aside);
}

void system_steps_make_var_tmp(void)
{
	char path[PATH_MAX] = "";
	int r = readlink(JOB_VAR_TMP, path, PATH_MAX - 1) > 0 ? dir_grant_access(AT_FDCWD, path) : 0;

	if (r == -ENOTDIR)
		move_aside(path);
	if (r < 0)
		mkdir(path, 0700);
}
