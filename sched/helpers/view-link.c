#include "sched/helpers/view-link.h"

#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/frame.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "base/program.h"
#include "base/tree.h"
#include "fs/view/server/control.h"
#include "sched/helpers/history-sweep.h"

#define VIEW_EXIT_WAIT_MS 2000
#define UNSENT_NAMED_MAX 3
#define UNSENT_NAME_MAX 160 /* bytes */

struct post {
	struct view_request request;
	struct view_link *link;
	bool is_of_mount;
};

static void post_on_answer(void *data, const json_t *reply, const struct fault *fault);

static void link_hang_up(struct view_link *link)
{
	loop_watch_stop(&link->watch);
	fd_close(&link->socket_fd);
	fd_close(&link->descriptors_fd);
	view_meter_end(&link->meter);
	LIST_EACH (request, &link->requests, struct view_request, link) {
		list_remove(&request->link);
		if (request->callback == post_on_answer)
			free(request->data);
	}
}

static void link_free(struct view_link *link)
{
	link_hang_up(link);
	fd_close(&link->pid_fd);
	fd_close(&link->keeper_fd);
	view_meter_close(&link->meter);
	buffer_clear(&link->in);
	buffer_clear(&link->out);
	free(link->outline_path);
	free(link->stage_name);
	free(link);
}
DEFINE_AUTO(view_link, link_free)

static void link_lose(struct view_link *link, const struct fault *fault)
{
	link_hang_up(link);
	link->events->lost(link->data, fault);
}

static int link_deliver(struct view_link *link, const struct frame *frame)
{
	AUTO(json_decref) json_t *message = frame_json(frame);
	struct fault fault;

	if (!message)
		return -EPROTO;
	if (frame->type == VIEW_EVENT && json_object_get(message, "filling")) {
		history_sweep_ask(link->node, json_integer_value(json_object_get(message, "filling")));
		return 0;
	}
	if (frame->type == VIEW_EVENT) {
		link->events->unmounted(link->data,
					json_integer_value(json_object_get(message, "unmounted")));
		return 0;
	}
	LIST_EACH (request, &link->requests, struct view_request, link) {
		if (request->id != json_integer_value(json_object_get(message, "id")))
			continue;
		list_remove(&request->link);
		if (frame->type != VIEW_REPLY)
			jsonx_fault_get(message, &fault);
		request->callback(request->data, frame->type == VIEW_REPLY ? message : NULL,
				  frame->type == VIEW_REPLY ? NULL : &fault);
		break;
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

/* Sends a descriptor ahead of its message. Returns NULL after a failure. */
static json_t *message_add_fd(const struct view_link *link, json_t *message, int fd)
{
	json_int_t count = json_integer_value(json_object_get(message, "descriptors"));

	if (fd < 0 || (json_object_set_new(message, "descriptors", json_integer(count + 1)) == 0 &&
		       io_send_fd(link->descriptors_fd, fd) >= 0))
		return message;
	json_decref(message);
	return NULL;
}

void view_link_send(struct view_link *link, struct view_request *request, json_t *message, int fd,
		    view_reply_fn *callback, void *data)
{
	*request = (struct view_request){ .id = ++link->last_id, .callback = callback, .data = data };
	list_append(&link->requests, &request->link);
	message = message_add_fd(link, message, fd);
	if (json_object_set_new(message, "id", json_integer(request->id)) < 0 ||
	    frame_put_json(&link->out, VIEW_REQUEST, message) < 0)
		shutdown(link->socket_fd, SHUT_RDWR);
	json_decref(message);
	link_flush(link);
}

static void post_on_answer(void *data, const json_t *reply, const struct fault *fault)
{
	AUTO(free) struct post *post = data;
	struct view_link *link = post->link;

	if (!reply && !(post->is_of_mount && fault->code == -ENOENT))
		link_lose(link, fault);
	else if (--link->unanswered_posts == 0)
		link->events->settled(link->data);
}

void view_link_post(struct view_link *link, json_t *message, int fd)
{
	struct post *post = malloc(sizeof(*post));

	link->unanswered_posts++;
	if (!post) {
		json_decref(message);
		shutdown(link->socket_fd, SHUT_RDWR);
		return;
	}
	*post = (struct post){ .link = link, .is_of_mount = json_object_get(message, "mount") };
	view_link_send(link, &post->request, message, fd, post_on_answer, post);
}

bool view_link_is_settled(const struct view_link *link)
{
	return link->unanswered_posts == 0;
}

/* In a session of its own, so that Ctrl-C at the daemon's terminal lets the daemon stop it in order. */
static int server_spawn(const char *program, const struct program_fd wanted[4], pid_t *ret)
{
	char *argv[] = { "workfs-view", NULL };
	struct program_fd fds[4];
	size_t count = 0;

	for (size_t i = 0; i < COUNT_OF(fds); i++) {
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
	return errno_result(fcntl(theirs, F_DUPFD_CLOEXEC, VIEW_DESCRIPTORS_FD + 1));
}

/* Its ids are above those of the daemon before, whose requests may still be answered. */
static struct view_link *link_new(struct node *node)
{
	struct view_link *link = malloc(sizeof(*link));

	if (!link)
		return NULL;
	*link = (struct view_link){ .node = node,
				    .keeper_fd = -1,
				    .pid_fd = -1,
				    .socket_fd = -1,
				    .descriptors_fd = -1,
				    .last_id = clock_steady_us() };
	list_init(&link->requests);
	return link;
}

static int link_spawn(struct view_link *link, struct fault *fault)
{
	const char *program = link->node->view_program;
	AUTO(close) int server_fd = socket_make(SOCK_STREAM, &link->socket_fd);
	AUTO(close) int descriptors_fd = socket_make(SOCK_SEQPACKET, &link->descriptors_fd);
	AUTO(close) int meter_fd = view_meter_open(&link->meter); /* without it, the view goes uncounted */
	AUTO(close) int keeper_fd = -1;
	int r = server_fd < 0 ? server_fd : descriptors_fd;

	if (r >= 0 && !link->outline_path)
		r = keeper_fd = socket_make(SOCK_SEQPACKET, &link->keeper_fd);
	if (r < 0)
		return fault_set(fault, r, "make a socket for the view server");
	r = loop_watch_start(&link->watch, link->node->loop, link->socket_fd, 0, link_on_ready, link);
	if (r >= 0)
		r = server_spawn(program,
				 (struct program_fd[]){ { server_fd, VIEW_CONTROL_FD },
							{ meter_fd, METER_FD },
							{ keeper_fd, VIEW_KEEPER_FD },
							{ descriptors_fd, VIEW_DESCRIPTORS_FD } },
				 &link->pid);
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

int view_link_spawn(struct node *node, struct view_link **ret, struct fault *fault)
{
	AUTO(link_free) struct view_link *link = link_new(node);

	if (!link)
		return fault_set(fault, -ENOMEM, "start the view server");
	if (node->config->binds && node_make_folder(node, &link->outline_path, fault) < 0)
		return fault->code;
	if (link_spawn(link, fault) < 0) {
		if (link->outline_path)
			rmdir(link->outline_path);
		return fault->code;
	}
	*ret = TAKE(link);
	return 0;
}

/* Through the folder's descriptor, since its path may be too long for a socket's. */
static struct sockaddr_un socket_address(const struct node *node, int64_t number)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/view-%lld.sock",
		 node->runtime_fd, (long long)number);
	return address;
}

int64_t view_link_linger(struct view_link *link, int64_t socket_number, struct fault *fault)
{
	struct sockaddr_un address = socket_address(link->node, socket_number);
	AUTO(close) int fd = -1;

	if (link->socket_number)
		return link->socket_number;
	fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	unlink(address.sun_path);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		return fault_set(fault, -errno, "make a socket in \"%s\"", link->node->runtime_path);
	view_link_post(link, message_add_fd(link, json_pack("{s:s}", "op", "linger"), fd), link->keeper_fd);
	link->socket_number = socket_number;
	return socket_number;
}

static void link_on_resumed(void *data, const json_t *reply, const struct fault *failure)
{
	struct view_link *link = data;
	struct fault fault;

	link->keeper_fd = reply ? io_receive_fd(link->descriptors_fd) : -1;
	if (link->keeper_fd >= 0)
		return;
	if (reply)
		fault_set(&fault, link->keeper_fd, "take up the view server");
	link_lose(link, reply ? &fault : failure);
}

/* Whoever listens is the server, so its number can't be another process's yet. */
static int link_connect(struct view_link *link)
{
	struct sockaddr_un address = socket_address(link->node, link->socket_number);
	AUTO(close) int server_fd = socket_make(SOCK_STREAM, &link->socket_fd);
	struct ucred peer;

	link->descriptors_fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (server_fd < 0)
		return server_fd;
	if (connect(link->descriptors_fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    getsockopt(link->descriptors_fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }) <
		    0 ||
	    (link->pid_fd = pidfd_open(peer.pid, 0)) < 0)
		return errno_result(-1);
	link->pid = peer.pid;
	return io_send_fd(link->descriptors_fd, server_fd);
}

int view_link_resume(struct node *node, int64_t socket_number, struct view_link **ret, struct fault *fault)
{
	AUTO(link_free) struct view_link *link = link_new(node);
	AUTO(close) int meter_fd = -1;
	int r = -ENOMEM;

	if (link) {
		link->socket_number = socket_number;
		r = link_connect(link);
	}
	if (r >= 0)
		r = loop_watch_start(&link->watch, node->loop, link->socket_fd, 0, link_on_ready, link);
	if (r < 0) {
		unlink(socket_address(node, socket_number).sun_path);
		return fault_set(fault, r, "take up the view server");
	}
	meter_fd = view_meter_open(&link->meter);
	view_link_send(link, &link->resume_request,
		       json_pack("{s:s, s:i}", "op", "resume", "protocol", VIEW_PROTOCOL), meter_fd,
		       link_on_resumed, link);
	*ret = TAKE(link);
	return 0;
}

uint64_t view_link_sending_progress(const struct view_link *link)
{
	if (!link)
		return 0;
	return view_meter_read(&link->meter, METER_SENT) + view_meter_read(&link->meter, METER_SENT_BYTES);
}

bool view_link_has_backlog(const struct view_link *link)
{
	return link && (view_meter_read(&link->meter, METER_BACKLOG_CHANGES) > 0 ||
			view_meter_read(&link->meter, METER_BACKLOG_BYTES) > 0);
}

int view_reply_check_sent(const json_t *reply, struct fault *fault)
{
	const json_t *unsent = json_object_get(reply, "unsent"), *paths = json_object_get(unsent, "paths");
	json_int_t count = json_integer_value(json_object_get(unsent, "count"));
	char names[UNSENT_NAMED_MAX * (UNSENT_NAME_MAX + 8) + 40] = "";
	size_t used = 0, named = 0;

	if (!json_is_object(unsent))
		return 0;
	for (; named < json_array_size(paths) && named < UNSENT_NAMED_MAX; named++) {
		const char *path = json_string_value(json_array_get(paths, named)) ?: "";

		used += snprintf(names + used, sizeof(names) - used, "%s\"%.*s%s\"", named ? ", " : "",
				 UNSENT_NAME_MAX, path, strlen(path) > UNSENT_NAME_MAX ? "..." : "");
	}
	if (named > 0 && count > (json_int_t)named)
		snprintf(names + used, sizeof(names) - used, " and %lld more", count - (json_int_t)named);
	return fault_say(fault, -EIO, "%s could not be sent to the volume: %s",
			 named ? names : "some changes",
			 json_string_value(json_object_get(unsent, "error")) ?: "the cause is not known");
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
	AUTO(free) char *parent = strdup(link->outline_path);
	AUTO(close) int fd = parent ? open(dirname(parent), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
	struct fault fault;

	if (fd >= 0 && tree_remove(fd, strrchr(link->outline_path, '/') + 1, &fault) < 0)
		log_fault(&fault);
}

static void link_reap(struct task *task)
{
	struct view_link *link = CONTAINER_OF(task, struct view_link, task);
	siginfo_t end = { 0 };

	if (!server_await(link, VIEW_EXIT_WAIT_MS))
		view_link_abort(link);
	/* If the server is stuck, the keeper is left, and aborts the connection at this. */
	shutdown(link->keeper_fd, SHUT_RDWR);
	if (!server_await(link, VIEW_EXIT_WAIT_MS))
		log_line("the view server, process %d, is stuck and can't be killed", link->pid);
	else if (waitid(P_PIDFD, link->pid_fd, &end, WEXITED | WNOHANG) == 0 && end.si_code != CLD_EXITED)
		log_line("the view server, process %d, died of signal %d", link->pid, end.si_status);
	if (link->outline_path && rmdir(link->outline_path) < 0)
		outline_remove(link);
	/* The name is not known of a server that an earlier daemon started. */
	if (link->stage_name)
		stage_dir_remove(&link->node->stage, link->stage_name);
	else if (link->socket_number)
		stage_dir_sweep(&link->node->stage);
}

static void link_on_reaped(struct task *task)
{
	struct view_link *link = CONTAINER_OF(task, struct view_link, task);
	void (*ended)(void *data) = link->ended;
	void *data = link->data;

	link_free(link);
	if (ended)
		ended(data);
}

void view_link_end(struct view_link *link, struct lane *lane, void (*ended)(void *data), void *data)
{
	link_hang_up(link);
	if (link->socket_number) {
		unlink(socket_address(link->node, link->socket_number).sun_path);
		pidfd_send_signal(link->pid_fd, SIGTERM, NULL, 0);
	}
	link->ended = ended;
	link->data = data;
	link->task = (struct task){ .work = link_reap, .done = link_on_reaped };
	task_submit(link->node->workers, lane, &link->task);
}

static void link_keep(struct task *task)
{
	(void)task;
}

/* Not freed at once, since this may be within one of its callbacks. */
void view_link_leave_running(struct view_link *link)
{
	link_hang_up(link);
	link->task = (struct task){ .work = link_keep, .done = link_on_reaped };
	task_submit(link->node->workers, NULL, &link->task);
}
