#include "sched/helpers/view-link.h"

#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/frame.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "base/program.h"
#include "base/tree.h"
#include "fs/view/common/mount.h"
#include "fs/view/server/control.h"
#include "sched/helpers/view-binds.h"
#include "sched/helpers/view-routes.h"
#include "sched/sandbox/cgroup-quota.h"
#include "sched/sandbox/remedy.h"
#include "worktree/layout.h"

#define VIEW_EXIT_WAIT_MS 2000

static void link_hang_up(struct view_link *link)
{
	loop_watch_stop(&link->watch);
	loop_watch_stop(&link->keeper_watch);
	fd_close(&link->socket_fd);
	LIST_EACH (request, &link->requests, struct view_request, link)
		list_remove(&request->link);
}

static void link_free(struct view_link *link)
{
	link_hang_up(link);
	fd_close(&link->pid_fd);
	fd_close(&link->keeper_fd);
	view_meter_close(&link->meter);
	buffer_clear(&link->in);
	buffer_clear(&link->out);
	json_decref(link->routes);
	json_decref(link->rules);
	free(link->volume_path);
	free(link->mount_path);
	free(link);
}

static void link_lose(struct view_link *link, const struct fault *fault)
{
	link_hang_up(link);
	link->events->lost(link->data, fault);
}

static int link_deliver(struct view_link *link, const struct frame *frame)
{
	struct view_request *request = LIST_FRONT(&link->requests, struct view_request, link);
	AUTO(json_decref) json_t *reply = frame_json(frame);
	struct fault fault;

	if (!request || !reply)
		return -EPROTO;
	list_remove(&request->link);
	if (frame->type == VIEW_REPLY) {
		request->callback(request->data, reply, NULL);
	} else {
		jsonx_fault_get(reply, &fault);
		request->callback(request->data, NULL, &fault);
	}
	return 0;
}

static int link_receive(struct view_link *link)
{
	int r = buffer_read(&link->in, link->socket_fd, 16384);
	struct frame frame;

	if (r <= 0)
		return r == -EAGAIN ? 0 : -EPIPE;
	/* A callback may end the link, which closes the socket but frees nothing yet. */
	while (link->socket_fd >= 0 && (r = frame_take(&link->in, VIEW_FRAME_LIMIT, &frame)) > 0) {
		r = link_deliver(link, &frame);
		if (r < 0)
			break;
	}
	if (buffer_size(&link->in) == 0)
		buffer_clear(&link->in);
	return r;
}

/* A failed write needs no handling of its own: the read that follows finds the socket closed. */
static void link_flush(struct view_link *link)
{
	if (buffer_write(&link->out, link->socket_fd) < 0)
		buffer_clear(&link->out);
	loop_watch_change(&link->watch, POLLIN | (buffer_size(&link->out) > 0 ? POLLOUT : 0));
}

static void link_on_ready(void *data, unsigned ready)
{
	struct view_link *link = data;
	struct fault fault;

	if (ready & POLLOUT)
		link_flush(link);
	if (link_receive(link) >= 0)
		return;
	fault_say(&fault, -EIO, "the view server ended unexpectedly");
	link_lose(link, &fault);
}

void view_link_send(struct view_link *link, struct view_request *request, json_t *message,
		    void (*callback)(void *data, const json_t *reply, const struct fault *fault), void *data)
{
	request->callback = callback;
	request->data = data;
	list_append(&link->requests, &request->link);
	if (!message || frame_put_json(&link->out, VIEW_REQUEST, message) < 0)
		shutdown(link->socket_fd, SHUT_RDWR);
	json_decref(message);
	link_flush(link);
}

/* It sends nothing but the root, so this is its end. No later job could get the view. */
static void link_on_keeper(void *data, unsigned ready)
{
	struct view_link *link = data;
	struct fault fault;

	(void)ready;
	if (poll(&(struct pollfd){ .fd = link->keeper_fd, .events = POLLIN }, 1, 0) <= 0)
		return;
	fault_say(&fault, -EIO, "the view server ended unexpectedly");
	link_lose(link, &fault);
}

/* Returns the code of fault, which is the start's own if that has failed. */
static int link_take_root(struct view_link *link, struct fault *fault)
{
	int r = link->root_fd = view_root_receive(link->keeper_fd, fault);

	if (fault->code < 0)
		return fault->code;
	if (r >= 0)
		r = loop_watch_start(&link->keeper_watch, link->node->loop, link->keeper_fd, POLLIN,
				     link_on_keeper, link);
	return r < 0 ? fault_set(fault, r, "take the view from its server") : 0;
}

static void link_on_started(void *data, const json_t *reply, const struct fault *failure)
{
	struct fault fault = reply ? (struct fault){ 0 } : *failure;
	struct view_link *link = data;

	if ((link->keeper_fd >= 0 && link_take_root(link, &fault) < 0) || !reply) {
		link_lose(link, &fault);
		return;
	}
	link->is_ready = true;
	if (link->events->ready)
		link->events->ready(link->data);
}

/* In a session of its own, so that Ctrl-C at the daemon's terminal lets the daemon stop it in order. */
static int server_spawn(const char *program, int control_fd, int meter_fd, int keeper_fd, pid_t *ret)
{
	char *argv[] = { "workfs-view", NULL };
	const struct program_fd wanted[] = { { control_fd, VIEW_CONTROL_FD },
					     { meter_fd, METER_FD },
					     { keeper_fd, VIEW_KEEPER_FD } };
	struct program_fd fds[COUNT_OF(wanted)];
	size_t count = 0;

	for (size_t i = 0; i < COUNT_OF(wanted); i++) {
		if (wanted[i].from >= 0)
			fds[count++] = wanted[i];
	}
	return program_start(program, argv, environ, fds, count, POSIX_SPAWN_SETSID, ret);
}

/* Returns the server's end, with a number that the placing of its other descriptors can't overwrite. */
static int socket_make(int type, int *ret_ours)
{
	AUTO(close) int theirs = -1;
	int pair[2];

	if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, pair) < 0)
		return -errno;
	*ret_ours = pair[0];
	theirs = pair[1];
	fcntl(pair[0], F_SETFL, O_NONBLOCK);
	return errno_result(fcntl(theirs, F_DUPFD_CLOEXEC, VIEW_KEEPER_FD + 1));
}

static int link_connect(struct view_link *link, struct fault *fault)
{
	const char *program = link->node->view_program;
	AUTO(close) int server_fd = socket_make(SOCK_STREAM, &link->socket_fd);
	AUTO(close) int meter_fd = view_meter_open(&link->meter); /* without it, the view goes uncounted */
	AUTO(close) int keeper_fd = -1;
	int r = server_fd;

	if (r >= 0 && !link->mount_path)
		r = keeper_fd = socket_make(SOCK_SEQPACKET, &link->keeper_fd);
	if (r < 0)
		return fault_set(fault, r, "make a socket for the view server");
	r = loop_watch_start(&link->watch, link->node->loop, link->socket_fd, 0, link_on_ready, link);
	if (r >= 0)
		r = server_spawn(program, server_fd, meter_fd, keeper_fd, &link->pid);
	if (r < 0)
		return fault_set(fault, r, "start \"%s\"", program);
	link->pid_fd = pidfd_open(link->pid, 0);
	if (link->pid_fd >= 0)
		return 0;
	fault_set(fault, -errno, "watch the view server");
	kill(link->pid, SIGKILL);
	waitpid(link->pid, NULL, 0);
	return fault->code;
}

static json_t *link_make_routes(const struct view_link *link, const json_t *manifest)
{
	const char *seen_at = link->is_for_jobs ? link->node->volume->path : link->mount_path;

	return view_routes_make(link->context, manifest, seen_at, link->is_for_jobs);
}

static void link_send_routes(struct view_link *link);

static void link_on_routed(void *data, const json_t *reply, const struct fault *fault)
{
	struct view_link *link = data;

	if (!reply)
		link_lose(link, fault);
	else if (link->routes_unsent)
		link_send_routes(link);
	else if (link->events->routed)
		link->events->routed(link->data);
}

static void link_send_routes(struct view_link *link)
{
	link->routes_unsent = false;
	view_link_send(link, &link->routes_request,
		       json_pack("{s:s, s:O}", "op", "routes", "routes", link->routes), link_on_routed, link);
}

int view_link_binds(const struct view_link *link, char ***ret, struct fault *fault)
{
	if (!link->node->config->binds)
		return 0;
	if (!link->volume_path)
		return fault_set(fault, -ENOMEM, "list the view's mounts");
	return view_binds_make(link->volume_path, link->context, link->routes, ret, fault);
}

bool view_link_is_routed(const struct view_link *link)
{
	return list_is_empty(&link->routes_request.link);
}

/* New routes cost the kernel's caches, so equal ones are not sent. */
void view_link_set_manifest(struct view_link *link, const json_t *manifest)
{
	AUTO(json_decref) json_t *routes = link_make_routes(link, manifest);

	if (json_equal(routes, link->routes))
		return;
	json_decref(link->routes);
	link->routes = TAKE(routes);
	link->routes_unsent = true;
	if (view_link_is_routed(link))
		link_send_routes(link);
}

static json_t *link_make_rules(const struct view_link *link)
{
	return policy_file_rules(node_policy(link->node), link->node->volume->path, link->context);
}

static void link_on_ruled(void *data, const json_t *reply, const struct fault *fault)
{
	if (!reply)
		link_lose(data, fault);
}

void view_link_follow_policy(struct view_link *link)
{
	AUTO(json_decref) json_t *rules = link_make_rules(link);

	if (!rules || !list_is_empty(&link->rules_request.link) || json_equal(rules, link->rules))
		return;
	json_decref(link->rules);
	link->rules = TAKE(rules);
	view_link_send(link, &link->rules_request,
		       json_pack("{s:s, s:O}", "op", "rules", "rules", link->rules), link_on_ruled, link);
}

/* Under a quota, polling would use up the time that the caller needs. */
static bool may_poll(const struct view_link *link)
{
	return link->node->config->view_polling &&
	       !cgroup_quota_is_below("/proc/self/cgroup", "/sys/fs/cgroup", 2);
}

static json_t *start_message(const struct view_link *link, const struct view_options *options)
{
	return json_pack("{s:s, s:o, s:s, s:o, s:s, s:I, s:I, s:b, s:b, s:b, s:b, s:O, s:O, s:[{s:s, s:b}]}",
			 "op", "start", "volume", jsonx_bytes(options->volume_path), "context",
			 options->context, "mount", jsonx_bytes(link->mount_path ?: options->volume_path),
			 "source", link->node->mount_source, "uid", (json_int_t)options->uid, "gid",
			 (json_int_t)options->gid, "read_only", options->read_only, "for_jobs",
			 link->is_for_jobs, "polling", may_poll(link), "bind", link->node->config->binds,
			 "routes", link->routes, "rules", link->rules, "sources", "name", REPOS_DIR,
			 "read_only", true);
}

int view_link_spawn(struct node *node, const char *mount_path, const struct view_events *events, void *data,
		    struct view_link **ret, struct fault *fault)
{
	struct view_link *link = malloc(sizeof(*link));
	int r = 0;

	if (!link)
		return fault_set(fault, -ENOMEM, "start the view server");
	*link = (struct view_link){
		.node = node,
		.events = events,
		.data = data,
		.is_for_jobs = !mount_path,
		.keeper_fd = -1,
		.root_fd = -1,
		.pid_fd = -1,
		.socket_fd = -1,
	};
	list_init(&link->requests);
	link->mount_path = mount_path ? strdup(mount_path) : NULL;
	if (link->is_for_jobs && node->config->binds)
		r = node_make_folder(node, &link->mount_path, fault);
	else if (mount_path && !link->mount_path)
		r = fault_set(fault, -ENOMEM, "start the view server");
	if (r < 0 || link_connect(link, fault) < 0) {
		if (link->is_for_jobs && link->mount_path)
			rmdir(link->mount_path);
		link_free(link);
		return fault->code;
	}
	*ret = link;
	return 0;
}

void view_link_serve(struct view_link *link, const struct view_options *options)
{
	snprintf(link->context, sizeof(link->context), "%s", options->context);
	link->volume_path = strdup(options->volume_path);
	link->routes = link_make_routes(link, options->manifest);
	/* A job brings its own. */
	link->rules = link->is_for_jobs ? json_array() : link_make_rules(link);
	view_link_send(link, &link->start_request, start_message(link, options), link_on_started, link);
}

int view_link_start(struct node *node, const struct view_options *options, const struct view_events *events,
		    void *data, struct view_link **ret, struct fault *fault)
{
	int r = view_link_spawn(node, options->mount_path, events, data, ret, fault);

	if (r == 0)
		view_link_serve(*ret, options);
	return r;
}

void view_link_abort(struct view_link *link)
{
	pidfd_send_signal(link->pid_fd, SIGKILL, NULL, 0);
}

static bool server_await(const struct view_link *link, int wait_ms)
{
	return poll(&(struct pollfd){ .fd = link->pid_fd, .events = POLLIN }, 1, wait_ms) > 0;
}

bool view_link_has_exited(const struct view_link *link)
{
	return server_await(link, 0);
}

static void outline_remove(const struct view_link *link)
{
	AUTO(free) char *parent = strdup(link->mount_path);
	AUTO(close) int fd = parent ? open(dirname(parent), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
	struct fault fault;

	if (fd >= 0 && tree_remove(fd, strrchr(link->mount_path, '/') + 1, &fault) < 0)
		log_fault(&fault);
}

static void link_reap(struct task *task)
{
	struct view_link *link = CONTAINER_OF(task, struct view_link, task);
	const char *name = link->is_for_jobs ? link->context : link->mount_path;
	struct fault fault;
	int status = -1;

	if (server_await(link, VIEW_EXIT_WAIT_MS))
		waitpid(link->pid, &status, WNOHANG);
	else
		view_link_abort(link);
	/* If the server is stuck, the keeper is left, and aborts the connection at this. */
	fd_close(&link->keeper_fd);
	fd_close(&link->root_fd);
	/* Otherwise it has unmounted, or never mounted, and the path may be another's by now. */
	if (!link->is_for_jobs && (!WIFEXITED(status) || WEXITSTATUS(status) == VIEW_EXIT_MOUNTED) &&
	    mount_remove(link->mount_path, &fault) < 0)
		log_fault(&fault);
	if (status == -1 && server_await(link, VIEW_EXIT_WAIT_MS))
		waitpid(link->pid, &status, WNOHANG);
	if (status == -1)
		log_line("the view server for \"%s\", process %d, is stuck and can't be killed", name,
			 link->pid);
	else if (WIFSIGNALED(status))
		log_line("the view server for \"%s\" died of signal %d", name, WTERMSIG(status));
	if (link->is_for_jobs && link->mount_path && rmdir(link->mount_path) < 0)
		outline_remove(link);
}

static void link_on_reaped(struct task *task)
{
	struct view_link *link = CONTAINER_OF(task, struct view_link, task);
	const struct view_events *events = link->events;
	void *data = link->data;

	link_free(link);
	events->ended(data);
}

void view_link_end(struct view_link *link, struct lane *lane)
{
	link_hang_up(link);
	link->task = (struct task){ .work = link_reap, .done = link_on_reaped };
	task_submit(link->node->workers, lane, &link->task);
}
