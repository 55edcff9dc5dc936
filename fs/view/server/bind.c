#include "fs/view/server/bind.h"

#include <fcntl.h>
#include <string.h>

#include "base/io.h"
#include "base/path.h"
#include "base/tree.h"
#include "fs/context/ownership.h"
#include "fs/view/common/route.h"
#include "fs/view/server/confine.h"
#include "fs/view/server/main-thread.h"
#include "fs/volume/storage.h"

static struct {
	struct view view; /* only its volume, context and owner */
	int outline_fd;
	struct route *routes;
	bool is_outdated; /* the outline has what earlier routes put there */
	unsigned jobs;
} server;

bool bind_is_started(void)
{
	return server.routes;
}

static int routes_take(const json_t *routes, struct fault *fault)
{
	struct route *root;

	if (routes_parse(routes, server.view.context->id, &root, fault) < 0)
		return fault->code;
	route_free(server.routes);
	server.routes = root;
	server.is_outdated = true;
	return 0;
}

static int bind_confine(struct fault *fault)
{
	AUTO(landlock_close) struct landlock landlock = { .fd = -1 };
	int r = confine_prepare(&server.view, NULL, NULL, -1, &landlock, fault);

	if (r == 0 && landlock.fd >= 0) {
		r = landlock_allow(&landlock, server.outline_fd, "", LANDLOCK_READ | LANDLOCK_CHANGE);
		if (r < 0)
			fault_set(fault, r, "keep the view's outline within reach");
	}
	return r < 0 || main_thread_confine(&landlock, fault) < 0
		       ? fault_wrap(fault, "confine the view server")
		       : 0;
}

int bind_start(const struct bind_options *options, const json_t *routes, struct fault *fault)
{
	struct view *view = &server.view;

	view->uid = options->uid;
	view->gid = options->gid;
	if (volume_open(options->volume, &view->volume, fault) < 0 ||
	    context_open(view->volume, options->context, &view->context, fault) < 0 ||
	    ownership_check(view->volume->state_fd, view->uid, fault) < 0)
		return fault->code;
	server.outline_fd = open(options->mount, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (server.outline_fd < 0 || fchmod(server.outline_fd, 0755) < 0)
		return fault_set(fault, -errno, "open \"%s\"", options->mount);
	return bind_confine(fault) < 0 ? fault->code : routes_take(routes, fault);
}

static int outline_clear(struct fault *fault)
{
	AUTO(closedir) DIR *dir = dir_open(server.outline_fd);
	struct dirent *entry;
	int r = dir ? 1 : errno_result(-1);

	while (r > 0 && (r = dir_next(dir, &entry)) > 0)
		if (tree_remove(server.outline_fd, entry->d_name, fault) < 0)
			return fault->code;
	server.is_outdated = r < 0;
	return r < 0 ? fault_set(fault, r, "list the view's outline") : 0;
}

/* Makes a route's file or folder, unless something has its name. */
static int entry_make(int dir_fd, const struct route *route)
{
	AUTO(close) int fd = -1;
	int r;

	if (route->kind == ROUTE_CONTENT) {
		fd = open_beneath(dir_fd, route->name, O_WRONLY | O_CREAT | O_EXCL, 0644);
		r = fd < 0 ? fd : io_write_all(fd, route->text, strlen(route->text));
		/* Git distrusts a link that is not its user's. */
		if (r == 0 && geteuid() == 0)
			r = errno_result(fchown(fd, server.view.uid, server.view.gid));
	} else if (route->kind == ROUTE_LINK) {
		r = errno_result(symlinkat(route->text, dir_fd, route->name));
	} else {
		r = errno_result(mkdirat(dir_fd, route->name, 0755));
	}
	return r == -EEXIST ? 0 : r;
}

/* The volume's folder for a route, or a negative errno. Jobs may have locked it, or left a link there. */
static int stored_open(int dir_fd, const struct route *route)
{
	const int flags = O_PATH | O_DIRECTORY;

	if (route->kind == ROUTE_CONTEXT)
		return open_beneath(server.view.context->fd, ".", flags, 0);
	if (route->kind == ROUTE_FOLDER) {
		int fd = open_beneath(server.view.volume->fd, route->text, flags, 0);

		if (fd >= 0 && !route->read_only)
			dir_grant_access(server.view.volume->fd, route->text);
		return fd;
	}
	if (dir_fd < 0 || route->kind != ROUTE_PARENT)
		return -ENOENT;
	storage_refresh(server.view.volume, dir_fd);
	dir_grant_access(dir_fd, route->name);
	return open_beneath(dir_fd, route->name, flags, 0);
}

/* What jobs only borrow keeps its owner. */
static int borrowed_check(int fd, const struct route *route, struct fault *fault)
{
	struct stat status;
	unsigned shift;

	if (fd < 0 || route->kind != ROUTE_FOLDER || !route->read_only || geteuid() != 0 ||
	    fstat(fd, &status) < 0)
		return 0;
	shift = status.st_uid == server.view.uid ? 6 : status.st_gid == server.view.gid ? 3 : 0;
	if ((status.st_mode >> shift & (S_IROTH | S_IXOTH)) == (S_IROTH | S_IXOTH))
		return 0;
	fault_say(fault, -EACCES, "without FUSE, the job's user must be able to read \"%s/%s\"",
		  server.view.volume->path, route->text);
	return fault_remedy(fault, "chmod -R o+rX that folder");
}

/* stored_fd is the volume's folder for dir, or negative if there is none. */
static int children_prepare(const struct route *dir, int outline_fd, int stored_fd, struct fault *fault)
{
	for (size_t i = 0; i < dir->child_count; i++) {
		const struct route *route = dir->children[i];
		AUTO(close) int inner_stored_fd = stored_open(stored_fd, route);
		AUTO(close) int inner_outline_fd = -1;
		int r = route->kind == ROUTE_READ_ONLY ? 0 : entry_make(outline_fd, route);

		if (r == 0 && stored_fd >= 0 &&
		    (route->kind == ROUTE_CONTENT || route->kind == ROUTE_MOUNT_POINT))
			r = entry_make(stored_fd, route);
		if (r == 0 && route->child_count > 0)
			r = inner_outline_fd = open_beneath(outline_fd, route->name, O_PATH | O_DIRECTORY, 0);
		if (r < 0)
			return fault_set(fault, r, "make the mount point \"%s\"", route->name);
		if (borrowed_check(inner_stored_fd, route, fault) < 0 ||
		    children_prepare(route, inner_outline_fd, inner_stored_fd, fault) < 0)
			return fault->code;
	}
	return 0;
}

/* A mount point that jobs' mounts hid from them is removed once there are none. */
static void children_tidy(const struct route *dir, int stored_fd)
{
	for (size_t i = 0; i < dir->child_count; i++) {
		const struct route *route = dir->children[i];
		AUTO(close) int fd = route->kind == ROUTE_FOLDER ? -1 : stored_open(stored_fd, route);

		if (route->kind == ROUTE_MOUNT_POINT)
			unlinkat(stored_fd, route->name, AT_REMOVEDIR);
		else if (fd >= 0)
			children_tidy(route, fd);
	}
}

static int bind_begin(const json_t *request, struct fault *fault)
{
	const struct view *view = &server.view;

	if (json_array_size(json_object_get(request, "rules")) > 0 ||
	    json_integer_value(json_object_get(request, "max_added_bytes")) > 0)
		return fault_say(fault, -EOPNOTSUPP,
				 "file rules and size caps can't be enforced without FUSE");
	if ((server.is_outdated && server.jobs == 0 && outline_clear(fault) < 0) ||
	    children_prepare(server.routes, server.outline_fd, -1, fault) < 0 ||
	    ownership_give(view->context, view->uid, view->gid, fault) < 0)
		return fault->code;
	server.jobs++;
	return 0;
}

static int bind_end(struct fault *fault)
{
	if (server.jobs > 0 && --server.jobs == 0)
		children_tidy(server.routes, -1);
	/* Closing a file does not send what a job stored through a mapping, and nobody saw that close's
	 * error. */
	if (!server.view.volume->is_local && syncfs(server.view.context->fd) < 0)
		return fault_set(fault, -errno, "send what the job wrote to the volume");
	return 0;
}

int bind_answer(const char *op, const json_t *request, struct fault *fault)
{
	if (strcmp(op, "open") == 0 || strcmp(op, "routes") == 0)
		return routes_take(json_object_get(request, "routes") ?: json_null(), fault);
	if (strcmp(op, "begin") == 0)
		return bind_begin(request, fault);
	if (strcmp(op, "attach") == 0)
		return 0;
	if (strcmp(op, "end") == 0 || strcmp(op, "abort") == 0)
		return bind_end(fault);
	return fault_say(fault, -EINVAL, "a view of bind mounts has no op \"%s\"", op);
}
