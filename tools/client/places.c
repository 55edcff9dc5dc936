#include "tools/client/places.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/path.h"
#include "tools/client/resolve.h"

#define RUNTIME_REMEDY "set WORKFS_RUNTIME_DIR to a folder that is yours alone"

static const char *variable(const char *name)
{
	const char *value = getenv(name);

	return value && value[0] ? value : NULL;
}

/* Reads /etc/passwd itself, because getpwuid loads modules, which a static program can't. */
static const char *home_folder(uid_t uid)
{
	const char *home = variable("HOME");
	const struct passwd *user;
	FILE *users;

	if (home)
		return home;
	users = fopen("/etc/passwd", "re");
	if (!users)
		return "/";
	while ((user = fgetpwent(users)) && user->pw_uid != uid)
		;
	fclose(users);
	return user ? user->pw_dir : "/";
}

/* XDG says to ignore a relative path in its variables. */
static int resolve_xdg(uid_t uid, const char *name, const char *in_home, const char *ours, char *resolved)
{
	const char *base = variable(name);
	char path[PATH_MAX];
	int size = base && base[0] == '/'
			   ? snprintf(path, sizeof(path), "%s/%s", base, ours)
			   : snprintf(path, sizeof(path), "%s/%s/%s", home_folder(uid), in_home, ours);

	return size < (int)sizeof(path) ? resolve_path(path, resolved) : -ENAMETOOLONG;
}

static int folder_check(const char *path)
{
	struct stat status;

	if (stat(path, &status) < 0)
		return -errno;
	return S_ISDIR(status.st_mode) ? 0 : -ENOTDIR;
}

static int volume_find(struct places *places, const char *given, bool create, struct fault *fault)
{
	int r = given ? resolve_path(given, places->volume)
		      : resolve_xdg(places->uid, "XDG_DATA_HOME", ".local/share", "workfs/volume",
				    places->volume);

	if (r < 0)
		return fault_set(fault, r, "find the volume \"%s\"", given ? given : "workfs/volume");
	r = create ? folder_check(places->volume) : 0;
	if (r == -ENOENT)
		r = path_make_dirs(places->volume, given ? 0777 : 0700);
	if (r == 0)
		return 0;
	fault_set(fault, r, "use \"%s\" as the volume", places->volume);
	return fault_remedy(fault, "choose another folder with --volume");
}

static int config_find(struct places *places, const char *given, struct fault *fault)
{
	int r = given ? resolve_path(given, places->config)
		      : resolve_xdg(places->uid, "XDG_CONFIG_HOME", ".config", "workfs", places->config);

	if (r == 0 && given)
		r = folder_check(places->config);
	if (r == 0)
		return 0;
	fault_set(fault, r, "use \"%s\" as the config folder", given ? given : "workfs");
	return fault_remedy(fault, "check --config and WORKFS_CONFIG");
}

/* No variable has a say in this: a shell and a cron job must find the same daemon. */
static void runtime_parent(uid_t uid, char *path, size_t size)
{
	struct stat status;

	if (uid == 0) {
		snprintf(path, size, "/run/workfs");
		if (access(path, W_OK) == 0 || (errno == ENOENT && access("/run", W_OK) == 0))
			return;
	} else {
		snprintf(path, size, "/run/user/%u", uid);
		if (stat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == uid) {
			snprintf(path, size, "/run/user/%u/workfs", uid);
			return;
		}
	}
	snprintf(path, size, "/tmp/workfs-%u", uid);
}

/* Anyone can make a name in /tmp first, and could then swap what is beneath it. */
static int runtime_parent_check(const char *parent, uid_t uid, struct fault *fault)
{
	struct stat status;

	if (lstat(parent, &status) < 0)
		return errno == ENOENT ? 0 : fault_set(fault, -errno, "look at \"%s\"", parent);
	if (S_ISDIR(status.st_mode) && status.st_uid == uid && !(status.st_mode & (S_IWGRP | S_IWOTH)))
		return 0;
	fault_say(fault, -EPERM, "\"%s\" is not a folder that only you can change", parent);
	return fault_remedy(fault, RUNTIME_REMEDY);
}

static int runtime_find(struct places *places, struct fault *fault)
{
	const char *given = variable("WORKFS_RUNTIME_DIR");
	char parent[64], path[96];
	int r;

	places->runtime_is_default = !given;
	if (!given) {
		runtime_parent(places->uid, parent, sizeof(parent));
		if (runtime_parent_check(parent, places->uid, fault) < 0)
			return fault->code;
		snprintf(path, sizeof(path), "%s/%016" PRIx64, parent,
			 (uint64_t)XXH64(places->volume, strlen(places->volume), 0));
		given = path;
	}
	r = resolve_path(given, places->runtime);
	return r < 0 ? fault_set(fault, r, "find the runtime folder \"%s\"", given) : 0;
}

int places_find(struct places *places, const char *volume, const char *config, bool create,
		struct fault *fault)
{
	places->uid = geteuid();
	if (config_find(places, config ? config : variable("WORKFS_CONFIG"), fault) < 0 ||
	    volume_find(places, volume ? volume : variable("WORKFS_VOLUME"), create, fault) < 0)
		return fault->code;
	return runtime_find(places, fault);
}

static int runtime_open(const struct places *places, bool to_start, uid_t *ret_owner, struct fault *fault)
{
	AUTO(close) int fd = open(places->runtime, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) < 0) {
		fault_set(fault, -errno, "open the runtime folder \"%s\"", places->runtime);
	} else if (status.st_uid != places->uid && (to_start || places->uid != 0)) {
		fault_say(fault, -EPERM, "the runtime folder \"%s\" belongs to user %u%s", places->runtime,
			  status.st_uid, places->uid == 0 ? ", who alone may start a daemon there" : "");
	} else if (to_start && (status.st_mode & (S_IWGRP | S_IWOTH))) {
		fault_say(fault, -EPERM, "others can write to the runtime folder \"%s\"", places->runtime);
	} else {
		*ret_owner = status.st_uid;
		return fd_take(&fd);
	}
	return fault_remedy(fault, RUNTIME_REMEDY);
}

int places_open_runtime(const struct places *places, uid_t *ret_owner, struct fault *fault)
{
	return runtime_open(places, false, ret_owner, fault);
}

int places_claim_runtime(const struct places *places, struct fault *fault)
{
	int r = path_make_dirs(places->runtime, 0700);
	uid_t owner;

	if (r < 0) {
		fault_set(fault, r, "make the runtime folder \"%s\"", places->runtime);
		return fault_remedy(fault, RUNTIME_REMEDY);
	}
	if (places->runtime_is_default) {
		char parent[PATH_MAX];

		/* It may not have existed when it was first checked. */
		snprintf(parent, sizeof(parent), "%.*s",
			 (int)(strrchr(places->runtime, '/') - places->runtime), places->runtime);
		if (runtime_parent_check(parent, places->uid, fault) < 0)
			return fault->code;
	}
	return runtime_open(places, true, &owner, fault);
}
