#include "api/daemon/daemon.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "api/calls/tokens.h"
#include "api/common/wire.h"
#include "api/daemon/connection.h"
#include "api/daemon/reload.h"
#include "api/http/nodes.h"
#include "api/http/routes.h"
#include "api/mcp/http.h"
#include "api/opensandbox/adapter.h"
#include "api/rest/rest.h"
#include "api/rossoctl/rossoctl.h"
#include "base/frame.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "build-info.h"
#include "fs/volume/lock-reach.h"
#include "sched/audit/audit.h"
#include "sched/core/counters.h"
#include "sched/core/stall-timer.h"
#include "sched/daemon/lifecycle.h"
#include "sched/sandbox/launch.h"

#define LOCK_FILE "daemon.lock"
#define HOST_PID_NAMESPACE 0xEFFFFFFC /* its inode number is fixed */
#define STOP_WAIT_MS 60000            /* for a volume that hangs */
#define FLUSH_WAIT_MS 2000            /* for clients to take their last answers */
#define FLUSH_STEP_MS 5
#define RUNTIME_CHECK_MS 1000
#define RUNTIME_LOST "its runtime folder, socket or lock was removed"

static const struct http_adapter *const http_adapters[] = {
	&health_adapter,      &nodes_adapter,    &rest_adapter, &metrics_adapter,
	&opensandbox_adapter, &rossoctl_adapter, &mcp_adapter,  NULL,
};

struct daemon {
	const struct daemon_options *options;
	int runtime_fd, lock_fd, signal_fd;
	struct config *config; /* the first */
	struct reload reload;
	struct volume *volume;
	struct loop *loop;
	struct service service;
	struct listener listener;
	struct http_server *http; /* or NULL */
	struct loop_watch signal_watch;
	struct loop_timer timer; /* idleness, and at the very end the last answers */
	struct stall_timer stop_timer;
	struct loop_timer runtime_timer;
	bool has_lost_runtime, is_container_command;
	struct list stoppers;
	int flush_left_ms;
};

static bool daemon_has_unsent(const struct daemon *daemon)
{
	LIST_EACH (connection, &daemon->listener.connections, struct connection, link) {
		if (buffer_size(&connection->out) > 0)
			return true;
	}
	return http_server_is_busy(daemon->http);
}

static void daemon_flush(void *data)
{
	struct daemon *daemon = data;
	bool waits;

	loop_timer_stop(&daemon->stop_timer.timer);
	daemon->flush_left_ms -= FLUSH_STEP_MS;
	waits = daemon->flush_left_ms > 0 && daemon_has_unsent(daemon);
	if (!waits) {
		http_server_close(daemon->http);
		waits = daemon->flush_left_ms > -FLUSH_WAIT_MS && http_server_is_busy(daemon->http);
	}
	if (waits) {
		loop_timer_start(&daemon->timer, daemon->loop, FLUSH_STEP_MS, daemon_flush, daemon);
		return;
	}
	audit_stop();
	/* Whoever asked for the stop hears last, when the next daemon can start. */
	fd_close(&daemon->lock_fd);
	flock(daemon->runtime_fd, LOCK_UN);
	LIST_EACH (caller, &daemon->stoppers, struct caller, link)
		caller_reply(caller, json_pack("{s:b}", "stopped", true));
	loop_timer_stop(&daemon->timer);
	loop_quit(daemon->loop);
}

/* As after a crash: jobs die with the daemon, and the next one settles their receipts. */
static void daemon_give_up(void *data)
{
	struct daemon *daemon = data;
	struct fault fault;

	fault_say(&fault, -ETIMEDOUT, "the daemon exits without waiting for its work on the volume");
	log_fault(&fault);
	audit_stop();
	LIST_EACH (caller, &daemon->stoppers, struct caller, link)
		caller_fail(caller, &fault);
	_exit(EXIT_FAILURE);
}

static uint64_t daemon_sending_progress(void *data)
{
	(void)data;
	return counters_sending_progress();
}

static void daemon_stop(struct service *service, struct caller *caller, bool keeps_mounts)
{
	struct daemon *daemon = CONTAINER_OF(service, struct daemon, service);

	if (caller)
		list_append(&daemon->stoppers, &caller->link);
	if (service->scheduler->node.stopping)
		return;
	loop_timer_stop(&daemon->runtime_timer);
	reload_stop(&daemon->reload);
	listener_stop(&daemon->listener);
	http_server_stop(daemon->http);
	daemon->flush_left_ms = FLUSH_WAIT_MS;
	loop_timer_stop(&daemon->timer);
	stall_timer_start(&daemon->stop_timer, daemon->loop, STOP_WAIT_MS, daemon_sending_progress,
			  daemon_give_up, daemon);
	scheduler_stop(service->scheduler,
		       daemon->has_lost_runtime ? "the daemon stopped, as " RUNTIME_LOST
						: "the daemon was stopped",
		       keeps_mounts, daemon_flush, daemon);
}

/* By its path, as clients look for it: a folder above may have been renamed or unmounted. */
static bool daemon_has_lock(const struct daemon *daemon)
{
	struct stat held, found;
	char path[PATH_MAX + sizeof(LOCK_FILE)];

	snprintf(path, sizeof(path), "%s/" LOCK_FILE, daemon->options->runtime_path);
	return fstat(daemon->lock_fd, &held) == 0 && stat(path, &found) == 0 && held.st_dev == found.st_dev &&
	       held.st_ino == found.st_ino;
}

/* Nobody could reach it any more, not even to stop it, and it would keep its leases and mounts. */
static void daemon_check_runtime(void *data)
{
	struct daemon *daemon = data;

	daemon->has_lost_runtime = !daemon_has_lock(daemon) || !listener_has_socket(&daemon->listener);
	if (daemon->has_lost_runtime)
		daemon_stop(&daemon->service, NULL, false);
	else
		loop_timer_start(&daemon->runtime_timer, daemon->loop, RUNTIME_CHECK_MS, daemon_check_runtime,
				 daemon);
}

static void daemon_on_signal(void *data, unsigned ready)
{
	struct daemon *daemon = data;
	struct signalfd_siginfo signal;

	(void)ready;
	if (read(daemon->signal_fd, &signal, sizeof(signal)) != sizeof(signal))
		return;
	if (signal.ssi_signo == SIGHUP) {
		reload_start(&daemon->reload, NULL);
		return;
	}
	if (daemon->service.scheduler->node.stopping && signal.ssi_signo == SIGINT)
		daemon_give_up(daemon);
	/* SIGTERM may be a restart. But nothing outlives a container, or the owner of a guest. */
	daemon_stop(&daemon->service, NULL,
		    signal.ssi_signo == SIGTERM && !daemon->is_container_command &&
			    !daemon->options->is_guest);
}

static void daemon_check_idle(void *data)
{
	struct daemon *daemon = data;
	int64_t scheduler_ms = scheduler_idle_ms(daemon->service.scheduler);
	int64_t listener_ms = listener_idle_ms(&daemon->listener);
	int64_t left_ms = daemon->service.scheduler->node.config->daemon_idle_ms -
			  (scheduler_ms < listener_ms ? scheduler_ms : listener_ms);

	if (left_ms > 0)
		loop_timer_start(&daemon->timer, daemon->loop, left_ms, daemon_check_idle, daemon);
	else
		daemon_stop(&daemon->service, NULL, false);
}

static void daemon_reload(struct service *service, struct caller *caller)
{
	reload_start(&CONTAINER_OF(service, struct daemon, service)->reload, caller);
}

static void daemon_on_reloaded(struct reload *reload, const struct config *old)
{
	struct daemon *daemon = CONTAINER_OF(reload, struct daemon, reload);
	struct scheduler *scheduler = daemon->service.scheduler;

	if (scheduler->node.config->gc_interval_ms != old->gc_interval_ms &&
	    !scheduler->gc.timed_task_pending) {
		gc_stop_timers(scheduler);
		gc_start_timers(scheduler);
	}
	if (loop_timer_is_running(&daemon->timer))
		loop_timer_start(&daemon->timer, daemon->loop, 0, daemon_check_idle, daemon);
}

/*
 * -EALREADY: another daemon has it. The lock on the folder itself outlasts the removal of its files, and
 * makes systemd-tmpfiles pass it over. On network storage only the file's lock reaches other machines.
 */
static int daemon_claim_runtime(struct daemon *daemon, struct fault *fault)
{
	const char *path = daemon->options->runtime_path;
	struct stat folder;

	daemon->runtime_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (daemon->runtime_fd < 0 || fstat(daemon->runtime_fd, &folder) < 0)
		return fault_set(fault, -errno, "open the runtime folder \"%s\"", path);
	if (folder.st_uid != geteuid()) {
		fault_say(fault, -EPERM, "the runtime folder \"%s\" belongs to another user", path);
		return fault_remedy(fault, "set WORKFS_RUNTIME_DIR to a folder of your own");
	}
	daemon->lock_fd =
		openat(daemon->runtime_fd, LOCK_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (daemon->lock_fd >= 0 && flock(daemon->lock_fd, LOCK_EX | LOCK_NB) == 0 &&
	    flock(daemon->runtime_fd, LOCK_EX | LOCK_NB) == 0)
		return 0;
	if (errno != EWOULDBLOCK)
		return fault_set(fault, -errno, "lock \"%s/" LOCK_FILE "\"", path);
	fault_say(fault, -EALREADY, "a daemon is already running in \"%s\"", path);
	return fault_remedy(fault, "end it with \"workfs stop\"");
}

/* Before any thread starts. */
static int daemon_set_up_process(struct daemon *daemon, struct fault *fault)
{
	struct rlimit files;
	sigset_t handled;

	json_object_seed(0);
	umask(022);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&handled);
	sigaddset(&handled, SIGTERM);
	sigaddset(&handled, SIGINT);
	sigaddset(&handled, SIGHUP);
	sigprocmask(SIG_SETMASK, &handled, NULL);
	signal(SIGHUP, SIG_DFL); /* also under nohup */
	daemon->signal_fd = signalfd(-1, &handled, SFD_NONBLOCK | SFD_CLOEXEC);
	return daemon->signal_fd < 0 ? fault_set(fault, -errno, "watch for signals") : 0;
}

/* Nothing is written to a volume whose locks would exclude no other node. */
static int daemon_open_volume(struct daemon *daemon, struct fault *fault)
{
	const char *path = daemon->options->volume_path;
	int64_t ahead_seconds;
	struct fault unfit;

	if (lock_reach_check(path, daemon->config->is_single_node, fault) == -ENOLCK)
		return fault_wrap(fault, "serve \"%s\"", path);
	if (volume_open(path, &daemon->volume, fault) < 0)
		return fault->code;
	if (volume_check_case(daemon->volume, &unfit) < 0)
		log_fault(&unfit);
	ahead_seconds = volume_follow_clock(daemon->volume);
	if (ahead_seconds != 0)
		log_line("this node's clock is %lld s %s the volume's, which workfs follows",
			 llabs(ahead_seconds), ahead_seconds > 0 ? "ahead of" : "behind");
	return 0;
}

/* A container ends with its process 1, and that with the command that it started, as tini and scripts do. */
static bool is_container_command(const struct daemon_options *options)
{
	struct stat space;

	return getpid() == 1 ||
	       (!options->on_demand && getppid() == 1 && stat("/proc/self/ns/pid", &space) == 0 &&
		space.st_ino != HOST_PID_NAMESPACE);
}

static int daemon_start(struct daemon *daemon, struct fault *fault)
{
	const struct daemon_options *options = daemon->options;
	int r;

	daemon->is_container_command = is_container_command(options);
	if (daemon_claim_runtime(daemon, fault) < 0 ||
	    config_load(options->config_path, &daemon->config, fault) < 0 ||
	    credentials_take_environment(daemon->config->credentials, fault) < 0 ||
	    daemon_open_volume(daemon, fault) < 0 || daemon_set_up_process(daemon, fault) < 0 ||
	    loop_new(daemon->config->event_loop, &daemon->loop, fault) < 0)
		return fault->code;
	if (options->is_guest)
		daemon->config->gc_interval_ms = 0;
	r = loop_watch_start(&daemon->signal_watch, daemon->loop, daemon->signal_fd, POLLIN, daemon_on_signal,
			     daemon);
	if (r < 0)
		return fault_set(fault, r, "watch for signals");
	if (scheduler_new(&(struct node){ .loop = daemon->loop,
					  .config = daemon->config,
					  .volume = daemon->volume,
					  .runtime_path = options->runtime_path,
					  .runtime_fd = daemon->runtime_fd,
					  .config_path = options->config_path,
					  .is_guest = options->is_guest },
			  &daemon->service.scheduler, fault) < 0)
		return fault->code;
	daemon->service.scheduler->peers.call = operation_call;
	daemon->service.scheduler->peers.service = &daemon->service;
	if (audit_start(daemon->config, daemon->service.scheduler->node.name,
			options->on_demand ? options->runtime_path : NULL, fault) < 0 ||
	    tokens_new(daemon->service.scheduler, &daemon->service.tokens, fault) < 0 ||
	    (!options->on_demand &&
	     http_server_start(&daemon->service, http_adapters, &options->http, &daemon->http, fault) < 0) ||
	    listener_start(&daemon->listener, &daemon->service, daemon->runtime_fd, fault) < 0)
		return fault->code;
	daemon->reload = (struct reload){ .service = &daemon->service,
					  .http = daemon->http,
					  .options = &options->http,
					  .is_guest = options->is_guest,
					  .applied = daemon_on_reloaded };
	reload_init(&daemon->reload);
	log_line("version %s serves \"%s\" as node %s, on %s", WORKFS_VERSION, options->volume_path,
		 daemon->service.scheduler->node.name, loop_name(daemon->loop));
	if (daemon->http)
		log_line("listens on %s", daemon->service.http_url);
	loop_timer_start(&daemon->runtime_timer, daemon->loop, RUNTIME_CHECK_MS, daemon_check_runtime,
			 daemon);
	if (options->on_demand && !options->is_guest)
		loop_timer_start(&daemon->timer, daemon->loop, daemon->config->daemon_idle_ms,
				 daemon_check_idle, daemon);
	return 0;
}

static void daemon_report_start(const struct fault *fault)
{
	AUTO(json_decref) json_t *message = fault ? jsonx_fault(fault) : json_object();
	char failure = fault && fault->code == -EALREADY ? WIRE_RETRY : WIRE_FAULT;

	frame_send_json(WIRE_READY_FD, fault ? failure : WIRE_RESULT, message);
	close(WIRE_READY_FD);
}

static void daemon_clear(struct daemon *daemon)
{
	LIST_EACH (connection, &daemon->listener.connections, struct connection, link)
		connection_free(connection);
	http_server_free(daemon->http);
	tokens_free(daemon->service.tokens);
	scheduler_free(daemon->service.scheduler);
	nodes_free(daemon->service.nodes);
	loop_watch_stop(&daemon->signal_watch);
	loop_free(daemon->loop);
	volume_close(daemon->volume);
	reload_clear(&daemon->reload);
	config_free(daemon->config);
	fd_close(&daemon->signal_fd);
	fd_close(&daemon->runtime_fd);
}

int daemon_run(const struct daemon_options *options, struct fault *fault)
{
	/* After a fault, workers may still be using it while the process exits. */
	static struct daemon daemon;
	int r;

	daemon = (struct daemon){ .options = options,
				  .service = { .stop = daemon_stop, .reload = daemon_reload } };
	list_init(&daemon.stoppers);
	/* View servers must not inherit what whoever started us left open. */
	close_range(WIRE_READY_FD, ~0U, CLOSE_RANGE_CLOEXEC);
	launch_reserve();
	r = workers_probe(fault) ?: daemon_start(&daemon, fault);
	if (options->on_demand)
		daemon_report_start(r < 0 ? fault : NULL);
	if (r < 0)
		return options->on_demand && r == -EALREADY ? 0 : r;
	if (loop_run(daemon.loop, fault) < 0)
		return fault->code;
	/* A worker that hangs in the config folder may yet wake. */
	if (!node_has_tasks(&daemon.service.scheduler->node))
		daemon_clear(&daemon);
	/* A failure, so that a service manager starts another. */
	if (daemon.has_lost_runtime)
		return fault_say(fault, -ENOENT, "the daemon of \"%s\" has stopped, as " RUNTIME_LOST,
				 options->runtime_path);
	return 0;
}
