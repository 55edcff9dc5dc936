#include "sched/files/place.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/path.h"
#include "fs/context/former-ids.h"
#include "sched/helpers/view-binds.h"
#include "sched/helpers/view-routes.h"
#include "sched/init/var-tmp.h"
#include "worktree/layout.h"
#include "worktree/manifest.h"

#define LINKS_MAX 40
#define NAMES_WALKED_MAX 20000
#define JOB_TMP "/tmp"

enum {
	WALK_ON,
	WALK_FOUND
};

struct walk {
	struct file_op *op;
	struct place *place; /* its path and dir_fd are those of the folder reached */
	const char *given;
	unsigned flags, links;
	bool is_planned; /* that folder has yet to be made */
	char todo[2 * PATH_MAX];
	const char *rest;
};

int path_push(char path[PATH_MAX], const char *name)
{
	size_t size = strlen(path);

	if (size + 1 + strlen(name) >= PATH_MAX)
		return -ENAMETOOLONG;
	snprintf(path + size, PATH_MAX - size, "/%s", name);
	return 0;
}

void path_pop(char path[PATH_MAX])
{
	char *slash = strrchr(path, '/');

	if (slash)
		*slash = 0;
}

bool path_in_view(const struct file_op *op, const char *path, char inner[VIEW_PATH_SIZE])
{
	const char *in_volume = path_beneath(path, op->volume_path), *in_tmp = path_beneath(path, JOB_TMP);

	if (in_volume)
		snprintf(inner, VIEW_PATH_SIZE, "%s", in_volume);
	else if (in_tmp)
		snprintf(inner, VIEW_PATH_SIZE, "%s/" CONTEXT_SCRATCH "/%s", op->request.context, in_tmp);
	return in_volume || in_tmp;
}

const char *path_denial(const struct file_op *op, const char *path, unsigned access)
{
	char inner[VIEW_PATH_SIZE];

	if (!path_in_view(op, path, inner))
		return NULL;
	for (size_t i = 0; op->rules && i < op->rules->count; i++) {
		const struct rule *rule = &op->rules->items[i];
		const char *text =
			json_string_value(json_object_get(json_array_get(op->rule_list, i), "rule"));

		if ((rule->denies & access) && rule_state(rule, inner) == RULE_COVERED)
			return text ? text : rule->pattern;
	}
	return NULL;
}

int path_fail(struct file_op *op, int code, const char *step, const char *path, unsigned access)
{
	const char *rule = code == -EACCES ? path_denial(op, path, access) : NULL;
	struct fault *fault = &op->fault;

	if (rule)
		return fault_say(fault, code, "%s \"%.600s\": denied by the rule %s", step, path, rule);
	if (code == -ESTALE)
		return fault_say(fault, -EAGAIN, "%s \"%.600s\": it was replaced meanwhile", step, path);
	if (code == -ETXTBSY) {
		fault_say(
			fault, -EBUSY,
			"change \"%.600s\": a program has it open for writing, and would lose what it writes",
			path);
		return fault_remedy(fault, "wait until that has closed it, or end it");
	}
	if (code == -EROFS || code == -EBUSY)
		return fault_say(fault, code, "%s \"%.600s\": workfs keeps that path as it is", step, path);
	if (code == -ENOTCONN || code == -ECONNABORTED)
		return fault_say(fault, -EIO, "%s \"%.600s\": the view server ended unexpectedly", step,
				 path);
	if (code != -EDQUOT)
		return fault_set(fault, code, "%s \"%.600s\"", step, path);
	fault_say(fault, code, "%s \"%.600s\": it would pass the quota of context \"%s\"", step, path,
		  op->request.context);
	return fault_remedy(fault,
			    "delete files, or raise it with: workfs context set %s --quota SIZE --inodes N",
			    op->request.context);
}

int path_fail_mode(struct file_op *op, const char *step, const char *path, const char *what, mode_t mode,
		   mode_t needed)
{
	mode_t lacking = needed & ~mode;
	const char *state = "can't be entered", *purpose = "be entered";

	if (lacking & S_IWUSR) {
		state = "is read-only";
		purpose = "change";
	} else if (lacking & S_IRUSR) {
		state = "is not readable";
		purpose = "be read";
	}
	if (!(needed & S_IWUSR) && path_denial(op, path, DENY_READ))
		return path_fail(op, -EACCES, step, path, DENY_READ);
	fault_say(&op->fault, -EACCES, "%s \"%.600s\": %s %s, with mode %03o", step, path, what, state,
		  mode & ACCESSPERMS);
	return fault_remedy(&op->fault, "if it is meant to %s, run chmod u+%s%s%s first", purpose,
			    lacking & S_IRUSR ? "r" : "", lacking & S_IWUSR ? "w" : "",
			    lacking & S_IXUSR ? "x" : "");
}

int place_fail_read_only(struct file_op *op, const struct place *place, const char *step, const char *what,
			 mode_t mode)
{
	return place_guard(op, place) ?: path_fail_mode(op, step, place->path, what, mode, S_IWUSR | S_IXUSR);
}

static bool folder_is_shut(int fd, struct stat *ret)
{
	return stat_now(fd, "", ret) == 0 && (~ret->st_mode & (S_IWUSR | S_IXUSR));
}

int folder_check_mode(int fd)
{
	return folder_is_shut(fd, &(struct stat){ 0 }) ? -EACCES : 0;
}

int place_check_folder(struct file_op *op, const struct place *place, const char *step)
{
	struct stat st = { 0 };

	if (place->dir_fd < 0 || !folder_is_shut(place->dir_fd, &st))
		return 0;
	return place_fail_read_only(op, place, step, "its folder", st.st_mode);
}

/* A refusal doesn't rest on a cached mode. */
static bool place_lacks(struct place *place, mode_t needed)
{
	return (~place->st.st_mode & needed) && stat_now(place->dir_fd, place->name, &place->st) == 0 &&
	       (~place->st.st_mode & needed);
}

static int walk_fail(const struct walk *walk, int code)
{
	return path_fail(walk->op, code, "find", walk->given, 0);
}

static int walk_fail_outside(const struct walk *walk)
{
	struct file_op *op = walk->op;

	fault_say(&op->fault, -EACCES, "\"%.600s\" leads out of context \"%s\"", walk->given,
		  op->request.context);
	return fault_remedy(&op->fault, "use a path in %s/%s or " JOB_TMP, op->volume_path,
			    op->request.context);
}

/* Starts again at "/", with base, then middle, then what was left. */
static int walk_restart(struct walk *walk, const char *base, const char *middle)
{
	char todo[sizeof(walk->todo)];
	int size = snprintf(todo, sizeof(todo), "%s%s%s%s", base, *middle ? "/" : "", middle, walk->rest);

	if (size >= (int)sizeof(todo))
		return walk_fail(walk, -ENAMETOOLONG);
	memcpy(walk->todo, todo, size + 1);
	walk->rest = walk->todo;
	walk->is_planned = false;
	walk->place->path[0] = 0;
	fd_close(&walk->place->dir_fd);
	return WALK_ON;
}

static int walk_follow(struct walk *walk)
{
	struct place *place = walk->place;
	char target[PATH_MAX];
	ssize_t size = readlinkat(place->dir_fd, place->name, target, sizeof(target) - 1);

	if (size < 0)
		return path_fail(walk->op, errno == EINVAL ? -ESTALE : -errno, "follow", place->path,
				 DENY_READ);
	if (++walk->links > LINKS_MAX)
		return walk_fail(walk, -ELOOP);
	target[size] = 0;
	path_pop(place->path);
	return walk_restart(walk, target[0] == '/' ? "" : place->path, target);
}

static int walk_enter(struct walk *walk, int dir_fd, const char *name)
{
	int fd = openat(dir_fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0)
		return walk_fail(walk, -errno);
	fd_close(&walk->place->dir_fd);
	walk->place->dir_fd = fd;
	return WALK_ON;
}

static int walk_missing(struct walk *walk, bool is_last)
{
	struct place *place = walk->place;

	if (is_last && (walk->flags & PLACE_MAY_BE_NEW))
		return WALK_FOUND;
	if (!is_last && (walk->flags & PLACE_PLAN_PARENTS)) {
		fd_close(&place->dir_fd);
		walk->is_planned = true;
		return WALK_ON;
	}
	if (is_last || !(walk->flags & PLACE_MAKE_PARENTS)) {
		path_fail(walk->op, -ENOENT, "find", place->path, 0);
		place_suggest(walk->op, place);
		return -ENOENT;
	}
	if (place_check_folder(walk->op, place, "create") < 0)
		return walk->op->fault.code;
	if (mkdirat(place->dir_fd, place->name, 0755) < 0 && errno != EEXIST)
		return path_fail(walk->op, -errno, "create", place->path, DENY_WRITE);
	return walk_enter(walk, place->dir_fd, place->name);
}

/* place->name is in a folder of the view. */
static int walk_inside(struct walk *walk, bool is_last)
{
	struct place *place = walk->place;
	int r = walk->is_planned
			? -ENOENT
			: errno_result(fstatat(place->dir_fd, place->name, &place->st, AT_SYMLINK_NOFOLLOW));

	if (r < 0)
		return r == -ENOENT ? walk_missing(walk, is_last) : walk_fail(walk, r);
	if (S_ISLNK(place->st.st_mode) && (!is_last || (walk->flags & PLACE_FOLLOW)))
		return walk_follow(walk);
	if (!is_last && S_ISDIR(place->st.st_mode) && place_lacks(place, S_IXUSR))
		return path_fail_mode(walk->op, "look in", place->path, "it", place->st.st_mode, S_IXUSR);
	if (!is_last)
		return walk_enter(walk, place->dir_fd, place->name);
	place->exists = true;
	return place->names_folder && !S_ISDIR(place->st.st_mode) ? walk_fail(walk, -ENOTDIR) : WALK_FOUND;
}

static int walk_to_var_tmp(struct walk *walk)
{
	char inner[CONTEXT_ID_MAX + sizeof("/" CONTEXT_VAR_TMP)];

	snprintf(inner, sizeof(inner), "%s/" CONTEXT_VAR_TMP, walk->op->request.context);
	return walk_restart(walk, walk->op->volume_path, inner);
}

/* A job has the view's root at the volume's path, and its scratch at /tmp. */
static int walk_name(struct walk *walk, bool is_last)
{
	struct place *place = walk->place;
	struct file_op *op = walk->op;
	bool is_in_root = strcmp(place->path, op->volume_path) == 0;

	if (path_push(place->path, place->name) < 0)
		return walk_fail(walk, -ENAMETOOLONG);
	if (strcmp(place->path, op->volume_path) == 0)
		return is_last ? walk_fail_outside(walk) : walk_enter(walk, op->root_fd, ".");
	if (is_in_root && former_ids_have(manifest_former_ids(op->manifest), place->name))
		return walk_restart(walk, op->volume_path, op->request.context);
	if (is_in_root && strcmp(place->name, op->request.context) != 0 &&
	    strcmp(place->name, REPOS_DIR) != 0)
		return walk_fail_outside(walk);
	if (is_in_root && op->is_direct && strcmp(place->name, REPOS_DIR) == 0) {
		fault_say(&op->fault, -EACCES,
			  "\"%.600s\": with " BIND_SETTING " file tools can't reach git folders",
			  walk->given);
		return fault_remedy(&op->fault, "use a job, " BIND_OR_FUSE);
	}
	/* Only a view has the way from scratch to a volume beneath /tmp. */
	if (op->is_direct && strcmp(place->path, JOB_TMP) != 0 &&
	    path_beneath(op->volume_path, place->path)) {
		fd_close(&place->dir_fd);
		walk->is_planned = false;
	}
	if (place->dir_fd >= 0 || walk->is_planned)
		return walk_inside(walk, is_last);
	if (strcmp(place->path, JOB_TMP) == 0) {
		snprintf(place->name, sizeof(place->name), CONTEXT_SCRATCH);
		return walk_enter(walk, op->root_fd, op->request.context) < 0 ? op->fault.code
									      : walk_inside(walk, is_last);
	}
	if (strcmp(place->path, JOB_VAR_TMP) == 0 && var_tmp_is_link(op->volume_path, op->sandbox_paths))
		return walk_to_var_tmp(walk);
	if (!is_last && (path_beneath(op->volume_path, place->path) || strcmp(place->path, "/var") == 0))
		return WALK_ON;
	return walk_fail_outside(walk);
}

static int walk_step(struct walk *walk)
{
	struct place *place = walk->place;
	const char *name = walk->rest + strspn(walk->rest, "/");
	size_t size = strcspn(name, "/");
	bool is_last, is_up;

	if (size == 0)
		return walk_fail_outside(walk);
	if (size > NAME_MAX)
		return walk_fail(walk, -ENAMETOOLONG);
	snprintf(place->name, sizeof(place->name), "%.*s", (int)size, name);
	walk->rest = name + size;
	is_last = !walk->rest[strspn(walk->rest, "/")];
	is_up = strcmp(place->name, "..") == 0;
	place->names_folder |= is_last && walk->rest[0];
	if (!is_up && strcmp(place->name, ".") != 0)
		return walk_name(walk, is_last);
	place->names_folder |= is_last;
	if (is_up)
		path_pop(place->path);
	return is_up || is_last ? walk_restart(walk, place->path, "") : WALK_ON;
}

/* No job can rename a folder above those paths, so the text suffices. */
int place_guard(struct file_op *op, const struct place *place)
{
	AUTO(json_decref)
	json_t *routes = view_routes_make(op->request.context, op->manifest, op->volume_path, false);
	const char *in_volume = path_beneath(place->path, op->volume_path);
	bool loses_name = op->request.verb == FILE_MOVE || op->request.verb == FILE_DELETE;
	int r = in_volume ? view_binds_guard(routes, in_volume, loses_name) : 0;

	return r < 0 ? path_fail(op, r, "change", place->path, 0) : 0;
}

int place_find(struct file_op *op, const char *path, unsigned flags, struct place *place)
{
	struct walk walk = { .op = op, .place = place, .given = path, .flags = flags, .rest = "" };
	bool is_in_home = path_beneath(path, "~");
	char start[PATH_MAX];
	int r;

	place->exists = place->names_folder = false;
	snprintf(start, sizeof(start), "%s/%s%s", op->volume_path, op->request.context,
		 is_in_home ? "/" CONTEXT_HOME : "");
	r = strlen(path) < PATH_MAX ? walk_restart(&walk, path[0] == '/' ? "" : start, path + is_in_home)
				    : walk_fail(&walk, -ENAMETOOLONG);
	for (int count = 0; r == WALK_ON; count++) {
		if (file_step(op) < 0)
			return op->fault.code;
		r = count < NAMES_WALKED_MAX ? walk_step(&walk) : walk_fail(&walk, -ELOOP);
	}
	if (r < 0)
		return r;
	return op->is_direct && op->request.verb >= FILE_WRITE ? place_guard(op, place) : 0;
}

int stat_now(int dir_fd, const char *name, struct stat *ret)
{
	const int flags = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;
	struct statx renewed;

	if (statx(dir_fd, name, flags | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &renewed) < 0)
		return -errno;
	return errno_result(fstatat(dir_fd, name, ret, flags));
}

static int place_check_file(struct file_op *op, const struct place *place)
{
	if (S_ISDIR(place->st.st_mode))
		return path_fail(op, -EISDIR, "read", place->path, 0);
	if (!S_ISREG(place->st.st_mode))
		return fault_say(&op->fault, -EINVAL, "read \"%.600s\": it is not a regular file",
				 place->path);
	return 0;
}

int place_open_file(struct file_op *op, struct place *place)
{
	AUTO(close) int fd = -1;
	int r = place_check_file(op, place);

	if (r < 0)
		return r;
	fd = errno_result(openat(place->dir_fd, place->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
	r = fd < 0 ? fd : stat_now(fd, "", &place->st);
	if (r < 0)
		return path_fail(op, r, "read", place->path, DENY_READ);
	return place_check_file(op, place) < 0 ? op->fault.code : fd_take(&fd);
}

int place_open_to_read(struct file_op *op, struct place *place)
{
	AUTO(close) int fd = place_open_file(op, place);

	if (fd >= 0 ? !(place->st.st_mode & S_IRUSR) : fd == -EACCES && place_lacks(place, S_IRUSR))
		return path_fail_mode(op, "read", place->path, "it", place->st.st_mode, S_IRUSR);
	return fd_take(&fd);
}

int place_claim(struct file_op *op, struct place *place)
{
	AUTO(close)
	int fd = place->exists && S_ISREG(place->st.st_mode) ? place_open_file(op, place) : -EACCES;

	return fd >= 0 || fd == -EACCES ? 0 : fd;
}

int place_open_folder(struct file_op *op, struct place *place)
{
	int fd;

	if (S_ISDIR(place->st.st_mode) && place_lacks(place, S_IRUSR | S_IXUSR))
		return path_fail_mode(op, "list", place->path, "it", place->st.st_mode, S_IRUSR | S_IXUSR);
	fd = errno_result(
		openat(place->dir_fd, place->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
	return fd < 0 ? path_fail(op, fd, "list", place->path, DENY_READ) : fd;
}

int xattrs_copy(int from_fd, int to_fd)
{
	AUTO(free) char *names = malloc(XATTR_LIST_MAX);
	AUTO(free) char *value = malloc(XATTR_SIZE_MAX);
	int size = !names || !value ? -ENOMEM : errno_result(flistxattr(from_fd, names, XATTR_LIST_MAX));

	for (int at = 0; at < size; at += (int)strlen(names + at) + 1) {
		ssize_t value_size;

		if (strncmp(names + at, "user.", strlen("user.")) != 0)
			continue;
		value_size = fgetxattr(from_fd, names + at, value, XATTR_SIZE_MAX);
		if (value_size < 0 || fsetxattr(to_fd, names + at, value, value_size, 0) < 0)
			return -errno;
	}
	return size < 0 && size != -EOPNOTSUPP ? size : 0;
}
