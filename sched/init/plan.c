#include "sched/init/plan.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/dir.h"
#include "base/path.h"
#include "sched/init/host-paths.h"
#include "sched/init/system-steps.h"
#include "sched/sandbox/job-user.h"
#include "sched/sandbox/sandbox.h"

#define EXTRA_PATHS_MAX 256

static const struct mount_step fixed_steps[] = {
	{ .kind = STEP_FOLDER, .target = "/etc" },
	{ .kind = STEP_FOLDER, .target = "/proc" },
	{ .kind = STEP_FOLDER, .target = "/tmp" },
	{ .kind = STEP_FOLDER, .target = "/dev" },
	{ .kind = STEP_FOLDER, .target = "/dev/pts" },
	{ .kind = STEP_FOLDER, .target = "/dev/shm" },
	{ .kind = STEP_DEVICE, .target = "/dev/null", .is_file = true },
	{ .kind = STEP_DEVICE, .target = "/dev/zero", .is_file = true },
	{ .kind = STEP_DEVICE, .target = "/dev/full", .is_file = true },
	{ .kind = STEP_DEVICE, .target = "/dev/random", .is_file = true },
	{ .kind = STEP_DEVICE, .target = "/dev/urandom", .is_file = true },
	{ .kind = STEP_DEVICE, .target = "/dev/tty", .is_file = true },
	{ .kind = STEP_LINK, .target = "/dev/ptmx", .source = "pts/ptmx" },
	{ .kind = STEP_LINK, .target = "/dev/fd", .source = "/proc/self/fd" },
	{ .kind = STEP_LINK, .target = "/dev/stdin", .source = "/proc/self/fd/0" },
	{ .kind = STEP_LINK, .target = "/dev/stdout", .source = "/proc/self/fd/1" },
	{ .kind = STEP_LINK, .target = "/dev/stderr", .source = "/proc/self/fd/2" },
};

static void add_shown(struct mount_steps *steps, const char *path, mode_t mode)
{
	mount_steps_add(steps,
			(struct mount_step){ .kind = STEP_SHOW, .target = path, .is_file = !S_ISDIR(mode) });
}

/* Of /etc, the system copy decides. */
static bool may_be_seen(const struct mount_steps *steps, const char *path)
{
	return path_beneath(path, "/etc") || mount_steps_show(steps, path);
}

/* Machines differ, so one that is missing is left out. A link is copied, which costs no mount. */
static void add_built_in(struct mount_steps *steps, const char *path)
{
	struct stat status;

	if (lstat(path, &status) < 0)
		return;
	if (S_ISLNK(status.st_mode))
		mount_steps_copy_link(steps, path, path);
	else
		add_shown(steps, path, status.st_mode);
}

static void add_system(struct mount_steps *steps, const char *context_path)
{
	const char *users = mount_steps_text(
		steps,
		"root:x:0:0::/:/bin/false\n" JOB_USER_NAME ":x:%d:%d:%s:%s/.home:" JOB_USER_SHELL
		"\nnobody:x:65534:65534::/:/bin/false\n",
		JOB_USER_ID, JOB_USER_ID, strrchr(context_path, '/') + 1, context_path);

	for (size_t i = 0; i < COUNT_OF(fixed_steps); i++)
		mount_steps_add(steps, fixed_steps[i]);
	mount_steps_add(steps, (struct mount_step){ .kind = STEP_SUPPLY,
						    .target = "/etc/passwd",
						    .source = users,
						    .is_file = true });
	for (size_t i = 0; i < COUNT_OF(system_paths); i++)
		add_built_in(steps, system_paths[i]);
	add_built_in(steps, ALTERNATIVES_PATH);
}

/* Call when only the system's steps are there. */
static int check_volume(struct mount_steps *steps, const char *volume, struct fault *fault)
{
	const char *problem = NULL;

	if (strpbrk(volume, ":\n"))
		problem = "PATH and /etc/passwd can't hold a colon or a line break";
	else if (path_beneath(volume, "/proc") ||
		 (path_beneath(volume, "/dev") && !path_beneath(volume, "/dev/shm")))
		problem = "a job has its own /proc and /dev";
	for (size_t i = 0; !problem && i < steps->count; i++)
		if (!strcmp(volume, "/") || path_beneath(steps->items[i].target, volume))
			problem = mount_steps_text(steps, "it would cover %s", steps->items[i].target);
	if (!problem)
		return 0;
	fault_say(fault, -EINVAL, "the volume can't be at \"%s\": %s", volume, problem);
	return fault_remedy(fault, "choose another folder with --volume");
}

/* Where the volume and the hidden paths really are. Those that don't exist are left out. */
static char **find_secrets(const struct init_settings *settings, struct fault *fault)
{
	size_t hidden = 0, count = 0;
	char **secrets;

	while (settings->hidden[hidden])
		hidden++;
	secrets = calloc(hidden + 2, sizeof(*secrets));
	if (!secrets) {
		fault_set(fault, -ENOMEM, "list the hidden paths");
		return NULL;
	}
	for (size_t i = 0; i <= hidden; i++) {
		const char *path = i < hidden ? settings->hidden[i] : settings->volume_path;

		secrets[count] = realpath(path, NULL);
		/* Behind a folder that process 1 can't enter, the path as given is all that is known. */
		if (!secrets[count] && errno == EACCES)
			secrets[count] = strdup(path);
		if (secrets[count]) {
			count++;
		} else if (errno != ENOENT && errno != ENOTDIR) {
			fault_set(fault, -errno, "resolve \"%s\"", path);
			return NULL;
		}
	}
	return secrets;
}

static int check_extra(const char *given, const char *path, const char *volume, char **secrets,
		       struct fault *fault)
{
	static const char *const replaced[] = { "/tmp", "/proc", "/dev" };

	for (size_t i = 0; i < COUNT_OF(replaced); i++)
		if (path_beneath(path, replaced[i])) {
			fault_say(fault, -EINVAL, "can't show \"%s\": a job has its own %s", given,
				  replaced[i]);
			return fault_remedy(fault, "move it elsewhere, such as /opt");
		}
	if (!strcmp(path, "/") || !strcmp(path, "/etc")) {
		fault_say(fault, -EINVAL, "can't show \"%s\": it would cover the job's own /etc", given);
		return fault_remedy(fault, "name the parts of it that jobs need");
	}
	for (const char *secret = volume; secret; secret = *secrets++)
		if (path_beneath(path, secret)) {
			fault_say(fault, -EINVAL, "can't show \"%s\": jobs must not see into \"%s\"", given,
				  secret);
			return fault_remedy(fault, "move it out of that folder");
		}
	return 0;
}

static int compare_paths(const void *left, const void *right)
{
	return strcmp(*(char *const *)left, *(char *const *)right);
}

/* Each is shown where it really is, so that a secret has one name to mask. Its given name becomes a link. */
static int add_extras(struct mount_steps *steps, const struct init_settings *settings, char **secrets,
		      struct fault *fault)
{
	char **paths = settings->paths, *real[EXTRA_PATHS_MAX];
	size_t count = 0;

	while (paths[count])
		count++;
	if (count > EXTRA_PATHS_MAX)
		return fault_say(fault, -E2BIG, "can't show more than %d extra paths", EXTRA_PATHS_MAX);
	qsort(paths, count, sizeof(*paths), compare_paths);
	for (size_t i = 0; i < count; i++) {
		struct stat status;

		if (check_extra(paths[i], paths[i], settings->volume_path, secrets, fault) < 0)
			return fault->code;
		real[i] = realpath(paths[i], NULL);
		if (!real[i] || stat(real[i], &status) < 0) {
			fault_set(fault, -errno, "show \"%s\"", paths[i]);
			return fault_remedy(fault, "correct it or remove it in workfs.json");
		}
		if (check_extra(paths[i], real[i], settings->volume_path, secrets, fault) < 0)
			return fault->code;
		if (!mount_steps_show(steps, real[i]))
			add_shown(steps, real[i], status.st_mode);
	}
	for (size_t i = 0; i < count; i++)
		if (strcmp(paths[i], real[i]) != 0)
			mount_steps_put(steps, STEP_LINK, paths[i], real[i]);
	return 0;
}

/* Covers the file that a path leads to, once, if jobs see that. */
static void cover_keystore(struct mount_steps *steps, const char *path, const char *keystore)
{
	struct stat status;
	char *real = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? realpath(path, NULL) : NULL;

	if (!real || !may_be_seen(steps, real))
		return;
	for (const struct mount_step *step = steps->items; step < steps->items + steps->count; step++)
		if ((step->source == keystore || step->kind == STEP_MASK) && path_beneath(real, step->target))
			return;
	mount_steps_add(steps, (struct mount_step){ .kind = STEP_SHOW,
						    .target = real,
						    .source = keystore,
						    .is_file = true,
						    .is_optional = true });
}

static void cover_java_home(struct mount_steps *steps, const char *home, const char *keystore)
{
	for (size_t i = 0; i < COUNT_OF(java_keystores); i++)
		cover_keystore(steps, mount_steps_text(steps, "%s/%s", home, java_keystores[i]), keystore);
}

static void cover_java_homes(struct mount_steps *steps, const char *folder, const char *keystore)
{
	AUTO(closedir) DIR *dir = opendir(folder);

	cover_java_home(steps, folder, keystore);
	for (struct dirent *entry; dir && dir_next(dir, &entry) > 0;)
		if (entry->d_type != DT_REG)
			cover_java_home(steps, mount_steps_text(steps, "%s/%s", folder, entry->d_name),
					keystore);
}

/* Not by JAVA_TOOL_OPTIONS, which makes every Java program print a line, and which scripts set themselves. */
static void add_keystore(struct mount_steps *steps, const struct init_settings *settings)
{
	const char *keystore = mount_steps_text(steps, "%s" SANDBOX_KEYSTORE_SUFFIX, settings->trust_bundle);

	mount_steps_add(steps, (struct mount_step){ .kind = STEP_SHOW,
						    .target = SANDBOX_KEYSTORE_PATH,
						    .source = keystore,
						    .is_file = true });
	for (size_t i = 0; i < COUNT_OF(java_folders); i++)
		cover_java_homes(steps, java_folders[i], keystore);
	for (char **path = settings->paths; *path; path++)
		cover_java_homes(steps, *path, keystore);
}

static void add_trust(struct mount_steps *steps, const char *bundle)
{
	struct mount_step step = {
		.kind = STEP_SHOW, .target = SANDBOX_TRUST_PATH, .source = bundle, .is_file = true
	};
	struct stat status;

	mount_steps_add(steps, step);
	step.target = "/etc/ssl/certs/ca-certificates.crt";
	step.is_optional = true;
	/* A link may lead out of the job's tree. */
	if (lstat(step.target, &status) == 0 && S_ISREG(status.st_mode))
		mount_steps_add(steps, step);
}

static int add_files(struct mount_steps *steps, const struct init_settings *settings, struct fault *fault)
{
	const char *const replaced[] = { "/tmp", "/proc", "/dev", settings->volume_path };

	for (char **file = settings->files; file[0] && file[1]; file += 2) {
		for (size_t i = 0; i < COUNT_OF(replaced); i++)
			if (path_beneath(*file, replaced[i])) {
				fault_say(fault, -EINVAL, "can't supply \"%s\": a job has its own %s", *file,
					  replaced[i]);
				return fault_remedy(fault, "grant it at another path, such as one in /etc");
			}
		mount_steps_add(steps, (struct mount_step){ .kind = STEP_SUPPLY,
							    .target = file[0],
							    .source = file[1],
							    .is_file = true });
	}
	return 0;
}

static void add_writable(struct mount_steps *steps, const struct init_settings *settings)
{
	const char *volume = settings->volume_path;

	mount_steps_put(steps, STEP_PROC, "/proc", NULL);
	mount_steps_put(steps, STEP_PTS, "/dev/pts", "newinstance,ptmxmode=0666,mode=0620,max=256");
	mount_steps_put(steps, STEP_TMPFS, "/dev/shm", "mode=1777,size=256m,nr_inodes=16k");
	system_steps_add_writable(steps);
	if (path_beneath(volume, "/dev/shm"))
		mount_steps_put(steps, STEP_FOLDER, volume, NULL);
	mount_steps_put(steps, STEP_SCRATCH, "/tmp",
			mount_steps_text(steps, "%s/.scratch", settings->context_id));
	mount_steps_put(steps, STEP_VIEW, volume, NULL);
}

static int add_read_only(struct mount_steps *steps, const struct init_settings *settings, struct fault *fault)
{
	const char *volume = settings->volume_path;
	char **secrets;

	add_system(steps, settings->context_path);
	if (check_volume(steps, volume, fault) < 0)
		return fault->code;
	system_steps_add_state(steps);
	secrets = find_secrets(settings, fault);
	if (!secrets || add_extras(steps, settings, secrets, fault) < 0)
		return fault->code;
	for (char **secret = secrets; *secret; secret++)
		if (may_be_seen(steps, *secret))
			mount_steps_put(steps, STEP_MASK, *secret, NULL);
	if (settings->trust_bundle) {
		add_trust(steps, settings->trust_bundle);
		add_keystore(steps, settings);
	}
	if (add_files(steps, settings, fault) < 0)
		return fault->code;
	mount_steps_put(steps, STEP_DENY, "/", NULL);
	/* Beneath /tmp, the view has the mount point ready inside scratch. */
	if (!path_beneath(volume, "/dev/shm") && !path_beneath(volume, "/tmp"))
		mount_steps_put(steps, STEP_FOLDER, volume, NULL);
	system_steps_add_links(steps);
	mount_steps_put(steps, STEP_SEAL, "/", NULL);
	if (settings->tree_use == TREE_KEEP)
		mount_steps_put(steps, STEP_KEEP, "/", NULL);
	return system_steps_insert_etc(steps, fault);
}

int plan_make(const struct init_settings *settings, struct mount_steps *steps, struct fault *fault)
{
	steps->settings = settings;
	if (settings->tree_use != TREE_COPY && add_read_only(steps, settings, fault) < 0)
		return fault->code;
	add_writable(steps, settings);
	return steps->out_of_memory ? fault_set(fault, -ENOMEM, "plan the mounts") : 0;
}
