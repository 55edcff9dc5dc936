/* move, delete, mkdir and chmod. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "fs/volume/storage.h"
#include "sched/files/place.h"

#define DEPTH_MAX 256
#define PAGE_NAMES 10000

/* A walk through a folder that is being emptied. After a failure, path is where it happened. */
struct tree {
	struct file_op *op;
	char path[PATH_MAX];
	unsigned depth;
	json_int_t count;
	mode_t shut_mode; /* of the folder at path, if that lacks some of its owner's rights; or 0 */
};

static bool ends_in_dots(const char *path)
{
	size_t end = strlen(path), start;

	while (end > 0 && path[end - 1] == '/')
		end--;
	for (start = end; start > 0 && path[start - 1] != '/';)
		start--;
	return end - start <= 2 && strspn(path + start, ".") == end - start;
}

/* Finds something that is to lose its name. */
static int source_find(struct file_op *op, const char *step, struct place *place)
{
	const char *in_volume, *in_context;

	if (place_find(op, op->request.path, 0, place) < 0)
		return op->fault.code;
	in_volume = path_beneath(place->path, op->volume_path);
	in_context = in_volume ? path_beneath(in_volume, op->request.context) : NULL;
	if (strcmp(place->path, "/tmp") == 0 || (in_volume && !strchr(in_volume, '/')) ||
	    (in_context && strcmp(in_context, CONTEXT_SCRATCH) == 0))
		return path_fail(op, -EBUSY, step, place->path, 0);
	if (ends_in_dots(op->request.path))
		return fault_say(&op->fault, -EINVAL, "%s \"%.600s\": the path ends in \".\" or \"..\"", step,
				 op->request.path);
	return place_check_folder(op, place, step);
}

/* Passes on the result for an entry. The innermost folder whose mode explains a refusal is noted. */
static int tree_note_mode(struct tree *tree, int dir_fd, const char *name, int result)
{
	struct stat st = { 0 };

	if (result == -EACCES && !tree->shut_mode && stat_now(dir_fd, name, &st) == 0 &&
	    S_ISDIR(st.st_mode) && (~st.st_mode & S_IRWXU))
		tree->shut_mode = st.st_mode;
	return result;
}

typedef int tree_visit(struct tree *tree, int dir_fd, const char *name, int to_fd);

/* Visits each name of a folder, which must remove it, and then removes the folder. */
static int tree_drain(struct tree *tree, int dir_fd, const char *name, int to_fd, tree_visit *visit)
{
	AUTO(close) int fd = open_beneath(dir_fd, name, O_RDONLY | O_DIRECTORY, 0);
	int r = tree->depth < DEPTH_MAX ? fd : -ELOOP;

	tree->depth++;
	for (bool has_more = true; r >= 0 && has_more;) {
		AUTO(names_clear) struct names names = { 0 };

		r = names_read(tree->op, fd, "", PAGE_NAMES, &names);
		has_more = names.has_more;
		if (r >= 0 && names.count > 0)
			r = folder_check_mode(fd);
		for (size_t i = 0; r >= 0 && i < names.count; i++) {
			r = file_step(tree->op) < 0 ? -ECANCELED : path_push(tree->path, names.items[i]);
			if (r >= 0)
				r = tree_note_mode(tree, fd, names.items[i],
						   visit(tree, fd, names.items[i], to_fd));
			if (r >= 0)
				path_pop(tree->path);
		}
	}
	tree->depth--;
	fd_close(&fd);
	return r < 0 ? r : errno_result(unlinkat(dir_fd, name, AT_REMOVEDIR));
}

static int tree_fail(struct tree *tree, int code, const char *step)
{
	struct fault *fault = &tree->op->fault;

	if (code == -ELOOP)
		fault_say(fault, code, "%s \"%.600s\": it is more than %d folders deep", step, tree->path,
			  DEPTH_MAX);
	else if (tree->shut_mode && !path_denial(tree->op, tree->path, DENY_READ | DENY_DELETE))
		path_fail_mode(tree->op, step, tree->path, "it", tree->shut_mode, S_IRWXU);
	else
		path_fail(tree->op, code, step, tree->path, DENY_READ | DENY_DELETE);
	return tree->count > 0 ? fault_wrap(fault, "stopped after %lld entries", tree->count) : fault->code;
}

static int delete_visit(struct tree *tree, int dir_fd, const char *name, int to_fd)
{
	int r = errno_result(unlinkat(dir_fd, name, 0));

	/* Whatever keeps the folder itself is found out before anything in it goes. */
	if (r == -EISDIR && !tree->op->request.no_folder)
		r = errno_result(unlinkat(dir_fd, name, AT_REMOVEDIR));
	if ((r == -ENOTEMPTY || r == -EEXIST) && tree->op->request.recursive)
		r = tree_drain(tree, dir_fd, name, to_fd, delete_visit);
	tree->count += r >= 0;
	return r == -ENOENT && tree->depth > 0 ? 0 : r;
}

int file_delete(struct file_op *op)
{
	AUTO(place_close) struct place place = PLACE_NONE;
	struct tree tree = { .op = op };
	int r;

	if (source_find(op, "delete", &place) < 0 || place_check_etag(op, &place) < 0)
		return op->fault.code;
	memcpy(tree.path, place.path, sizeof(tree.path));
	r = delete_visit(&tree, place.dir_fd, place.name, -1);
	if (tree_note_mode(&tree, place.dir_fd, place.name, r) < 0)
		return tree_fail(&tree, r, "delete");
	op->result = path_object(place.path);
	json_object_set_new(op->result, "deleted", json_integer(tree.count));
	return 0;
}

static int move_visit(struct tree *tree, int dir_fd, const char *name, int to_fd);

static int folder_copy_xattrs(int dir_fd, const char *name, int to_fd)
{
	AUTO(close) int fd = open_beneath(dir_fd, name, O_RDONLY | O_DIRECTORY, 0);

	return fd < 0 ? fd : xattrs_copy(fd, to_fd);
}

/* The view lets files into and out of a worktree, but folders only piece by piece. */
static int move_folder(struct tree *tree, int dir_fd, const char *name, int to_fd, const char *to)
{
	AUTO(close) int fd = -1;
	struct stat st;
	int r = stat_now(dir_fd, name, &st);

	if (r < 0 || !S_ISDIR(st.st_mode))
		return r < 0 ? r : -EXDEV;
	if (mkdirat(to_fd, to, 0700) < 0)
		return -errno;
	fd = open_beneath(to_fd, to, O_RDONLY | O_DIRECTORY, 0);
	r = fd < 0 ? fd : folder_copy_xattrs(dir_fd, name, fd);
	if (r >= 0)
		r = tree_drain(tree, dir_fd, name, fd, move_visit);
	if (fd >= 0) {
		fchmod(fd, st.st_mode & ALLPERMS);
		futimens(fd, (struct timespec[]){ st.st_atim, st.st_mtim });
	}
	if (r < 0)
		unlinkat(to_fd, to, AT_REMOVEDIR);
	return r;
}

static int move_visit(struct tree *tree, int dir_fd, const char *name, int to_fd)
{
	int r = storage_rename_to_new(dir_fd, name, to_fd, name);

	if (r == -EXDEV)
		r = move_folder(tree, dir_fd, name, to_fd, name);
	tree->count += r >= 0;
	return r;
}

static int move_fail(struct tree *tree, int code, const struct place *to)
{
	struct file_op *op = tree->op;
	bool is_target = code == -EEXIST || code == -ETXTBSY || code == -ENOTEMPTY || code == -EISDIR ||
			 code == -ENOTDIR ||
			 (code == -EACCES && !path_denial(op, tree->path, DENY_READ | DENY_DELETE) &&
			  path_denial(op, to->path, DENY_WRITE | DENY_DELETE));

	if (is_target && tree->count == 0)
		return path_fail(op, code, "move to", to->path, DENY_WRITE | DENY_DELETE);
	if (code == -EINVAL)
		return fault_say(&op->fault, code, "move \"%.600s\": a folder can't go into itself",
				 tree->path);
	if (code == -EXDEV)
		return fault_say(&op->fault, -EINVAL,
				 "move \"%.600s\": a git folder takes and gives only copies", tree->path);
	return tree_fail(tree, code, "move");
}

/* Renaming one over the other succeeds, and does nothing. */
static bool places_are_hard_links(const struct place *one, const struct place *other)
{
	return other->exists && !S_ISDIR(one->st.st_mode) && one->st.st_nlink > 1 &&
	       one->st.st_dev == other->st.st_dev && one->st.st_ino == other->st.st_ino &&
	       strcmp(one->path, other->path) != 0;
}

/* A folder that gets another parent is changed too, in its "..". */
static int move_check_modes(struct file_op *op, const struct place *from, const struct place *to)
{
	size_t size = strlen(from->path) - strlen(from->name);
	bool stays = size == strlen(to->path) - strlen(to->name) && strncmp(from->path, to->path, size) == 0;

	if (!stays && S_ISDIR(from->st.st_mode) && !(from->st.st_mode & S_IWUSR))
		return place_fail_read_only(op, from, "move", "it", from->st.st_mode);
	return place_check_folder(op, to, "move to");
}

int file_move(struct file_op *op)
{
	AUTO(place_close) struct place from = PLACE_NONE;
	AUTO(place_close) struct place to = PLACE_NONE;
	unsigned flags = PLACE_MAY_BE_NEW | (op->request.parents ? PLACE_MAKE_PARENTS : 0);
	struct tree tree = { .op = op };
	int r;

	if (source_find(op, "move", &from) < 0 || place_find(op, op->request.to, flags, &to) < 0)
		return op->fault.code;
	if (to.names_folder && !S_ISDIR(from.st.st_mode)) {
		path_fail(op, -EISDIR, "move to", to.path, 0);
		return fault_remedy(&op->fault, "give the whole new path");
	}
	if (op->request.overwrite && places_are_hard_links(&from, &to)) {
		fault_say(&op->fault, -EINVAL, "move \"%.400s\": \"%.400s\" is the same file", from.path,
			  to.path);
		return fault_remedy(&op->fault, "delete the name that you don't need");
	}
	if (move_check_modes(op, &from, &to) < 0 || (op->request.overwrite && place_claim(op, &to) < 0))
		return op->fault.code;
	memcpy(tree.path, from.path, sizeof(tree.path));
	r = op->request.overwrite ? errno_result(renameat(from.dir_fd, from.name, to.dir_fd, to.name))
				  : storage_rename_to_new(from.dir_fd, from.name, to.dir_fd, to.name);
	if (r == -EXDEV)
		r = move_folder(&tree, from.dir_fd, from.name, to.dir_fd, to.name);
	if (tree_note_mode(&tree, from.dir_fd, from.name, r) < 0)
		return move_fail(&tree, r, &to);
	to.st = from.st;
	return place_report(op, &to);
}

/* Through a descriptor, since by now the name may be a link. */
static int place_set_mode(struct file_op *op, const struct place *place, mode_t mode)
{
	AUTO(close) int fd = open_beneath(place->dir_fd, place->name, O_PATH, 0);
	char path[48];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", fd);
	if (fd < 0 || chmod(path, mode) < 0)
		return path_fail(op, fd < 0 ? fd : -errno, "set the mode of", place->path, DENY_WRITE);
	return 0;
}

int file_mkdir(struct file_op *op)
{
	AUTO(place_close) struct place place = PLACE_NONE;
	mode_t mode = op->request.mode < 0 ? 0755 : op->request.mode;

	if (place_find(op, op->request.path, PLACE_FOLLOW | PLACE_MAY_BE_NEW | PLACE_MAKE_PARENTS, &place) <
	    0)
		return op->fault.code;
	if (place.exists && !S_ISDIR(place.st.st_mode))
		return path_fail(op, -EEXIST, "create", place.path, 0);
	if (!place.exists && place_check_folder(op, &place, "create") < 0)
		return op->fault.code;
	if (!place.exists && mkdirat(place.dir_fd, place.name, mode) < 0)
		return path_fail(op, -errno, "create", place.path, DENY_WRITE);
	if ((!place.exists && place_set_mode(op, &place, mode) < 0) || place_report(op, &place) < 0)
		return op->fault.code;
	json_object_set_new(op->result, "created", json_boolean(!place.exists));
	return 0;
}

int file_chmod(struct file_op *op)
{
	AUTO(place_close) struct place place = PLACE_NONE;

	if (place_find(op, op->request.path, PLACE_FOLLOW, &place) < 0 ||
	    place_set_mode(op, &place, op->request.mode) < 0)
		return op->fault.code;
	return place_report(op, &place);
}
