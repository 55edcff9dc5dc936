#include "sched/ops/scheduler.h"

#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/path.h"
#include "base/tree.h"
#include "fs/view/common/mount.h"
#include "fs/volume/storage.h"
#include "sched/context/volume-task.h"
#include "sched/files/files.h"
#include "sched/jobs/job.h"
#include "sched/ops/mounts.h"
#include "worktree/helper.h"

/* In the runtime folder: the outlines of views without FUSE, and the volumes of stateless jobs. */
#define JOBS_FOLDER "jobs"
#define IDLE_CONTEXTS_MAX 256
#define DESCRIPTORS_PER_IDLE_CONTEXT 32 /* it needs a quarter of that; the rest is for jobs and clients */

static int find_program(const char *name, char **ret, struct fault *fault)
{
	int r = path_find_program(name, ret);

	if (r >= 0)
		return 0;
	fault_set(fault, r, "find the program \"%s\"", name);
	return fault_remedy(fault, "install workfs again");
}

/* Two daemons on one machine differ in their runtime folders. */
static int scheduler_name(struct scheduler *scheduler, int runtime_fd, struct fault *fault)
{
	const char *configured = scheduler->options.config->node;
	char host[HOST_NAME_MAX + 1] = "", node[sizeof(host) + 24], source[64];
	struct stat runtime;

	if (fstat(runtime_fd, &runtime) < 0)
		return fault_set(fault, -errno, "inspect the runtime folder");
	gethostname(host, sizeof(host) - 1);
	snprintf(node, sizeof(node), "%s:%d", host, getpid());
	snprintf(source, sizeof(source), "workfs-%jx-%jx", (uintmax_t)runtime.st_dev,
		 (uintmax_t)runtime.st_ino);
	if (io_random_hex(scheduler->inbox.name, sizeof(scheduler->inbox.name)) < 0)
		return fault_set(fault, -errno, "name this node");
	scheduler->node = strdup(configured ? configured : node);
	scheduler->mount_source = strdup(source);
	if (!scheduler->node || !scheduler->mount_source)
		return fault_set(fault, -ENOMEM, "name this node");
	return 0;
}

/* The user chooses the runtime folder, so it may hold a folder "jobs" of their own. */
static bool is_job_folder(const char *name)
{
	const size_t digits = MAIL_NAME_SIZE - 1;

	return strspn(name, "0123456789abcdef") == digits && name[digits] == '-' &&
	       !name[digits + 1 + strspn(name + digits + 1, "0123456789")];
}

static int job_folders_remove(int runtime_fd, struct fault *fault)
{
	AUTO(close) int fd = open_beneath(runtime_fd, JOBS_FOLDER, O_PATH | O_DIRECTORY, 0);
	AUTO(closedir) DIR *dir = fd < 0 ? NULL : dir_open(fd);
	int r = 0;

	for (struct dirent *entry; dir && dir_next(dir, &entry) > 0;) {
		if (is_job_folder(entry->d_name) && tree_remove(fd, entry->d_name, fault) < 0)
			r = fault->code;
	}
	return r;
}

/* A leftover that won't go is no reason to refuse work: new folders get new names. */
static int scheduler_clear_runtime(struct scheduler *scheduler, int runtime_fd, struct fault *fault)
{
	if (mount_remove_all(scheduler->mount_source, fault) < 0 ||
	    job_folders_remove(runtime_fd, fault) < 0) {
		fault_wrap(fault, "clean up after an earlier daemon");
		log_fault(fault);
	}
	if (mkdirat(runtime_fd, JOBS_FOLDER, 0700) < 0 && errno != EEXIST)
		return fault_set(fault, -errno, "create \"%s/" JOBS_FOLDER "\"",
				 scheduler->options.runtime_path);
	return 0;
}

static size_t idle_context_limit(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) < 0 ||
	    files.rlim_cur / DESCRIPTORS_PER_IDLE_CONTEXT > IDLE_CONTEXTS_MAX)
		return IDLE_CONTEXTS_MAX;
	return files.rlim_cur / DESCRIPTORS_PER_IDLE_CONTEXT;
}

static int scheduler_choose_limits(struct scheduler *scheduler, struct fault *fault)
{
	enum limit_means means = scheduler->options.config->limits.means;

	if (limiter_new(means, false, &scheduler->limiter, fault) < 0)
		return fault->code;
	if (means == LIMIT_AUTO && limiter_means(scheduler->limiter) == LIMIT_RLIMIT)
		log_line("jobs get rlimits, not cgroups: %s", fault->text);
	return 0;
}

static int sweep_work(struct volume_task *task)
{
	struct volume *volume = task->scheduler->options.volume;

	if (volume_sweep(volume, &task->fault) < 0 || mail_sweep(volume, &task->fault) < 0)
		log_fault(&task->fault);
	return 0;
}

static int scheduler_set_up(struct scheduler *scheduler, struct fault *fault)
{
	int runtime_fd = scheduler->options.runtime_fd;
	const char *bound_volume = scheduler->options.config->binds ? scheduler->options.volume->path : NULL;
	struct volume_task *sweep;

	if (policy_watch_new(scheduler->options.config_path, bound_volume, &scheduler->policy_watch, fault) <
		    0 ||
	    scheduler_name(scheduler, runtime_fd, fault) < 0 ||
	    find_program("workfs-init", &scheduler->init_program, fault) < 0 ||
	    find_program("workfs-view", &scheduler->view_program, fault) < 0 ||
	    scheduler_clear_runtime(scheduler, runtime_fd, fault) < 0 ||
	    scheduler_choose_limits(scheduler, fault) < 0 || git_helper_new(&scheduler->git, fault) < 0 ||
	    files_new(scheduler, &scheduler->files, fault) < 0 ||
	    workers_new(scheduler->options.loop, &scheduler->workers, fault) < 0 ||
	    cluster_new(scheduler, &scheduler->cluster, fault) < 0)
		return fault->code;
	sweep = volume_task_new(sizeof(*sweep), scheduler, NULL, NULL, fault);
	if (!sweep)
		return fault->code;
	volume_task_send(sweep, sweep_work, NULL);
	fence_reclaim_all(scheduler);
	gc_start_timers(scheduler);
	return 0;
}

int scheduler_new(const struct scheduler_options *options, struct scheduler **ret, struct fault *fault)
{
	const struct config *config = options->config;
	struct scheduler *scheduler = calloc(1, sizeof(*scheduler));

	if (!scheduler)
		return fault_set(fault, -ENOMEM, "start the scheduler");
	scheduler->options = *options;
	scheduler->context_defaults = (struct context_defaults){
		.agent = config->agent,
		.namespace_name = config->namespace_name,
		.ttl_days = config->ttl_days,
		.quota_bytes = config->quota_bytes,
		.quota_inodes = config->quota_inodes,
	};
	scheduler->idle_context_limit = idle_context_limit();
	scheduler->last_busy_us = clock_steady_us();
	list_init(&scheduler->all_contexts);
	list_init(&scheduler->idle_contexts);
	list_init(&scheduler->busy_contexts);
	list_init(&scheduler->spares);
	list_init(&scheduler->mounts);
	if (scheduler_set_up(scheduler, fault) < 0) {
		scheduler_free(scheduler);
		return fault->code;
	}
	*ret = scheduler;
	return 0;
}

void scheduler_free(struct scheduler *scheduler)
{
	peer_requests_clear(&scheduler->requests);
	if (scheduler->workers)
		workers_free(scheduler->workers);
	cluster_free(scheduler->cluster);
	if (scheduler->git)
		git_helper_free(scheduler->git);
	files_free(scheduler->files);
	policy_watch_free(scheduler->policy_watch);
	limiter_free(scheduler->limiter);
	trust_clear(&scheduler->trust);
	json_decref(scheduler->listeners);
	free(scheduler->node);
	free(scheduler->mount_source);
	free(scheduler->init_program);
	free(scheduler->view_program);
	free(scheduler);
}

int scheduler_note_listener(struct scheduler *scheduler, const struct sockaddr *address, struct fault *fault)
{
	socklen_t size =
		address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
	char host[NI_MAXHOST], port[NI_MAXSERV];

	if (getnameinfo(address, size, host, sizeof(host), port, sizeof(port),
			NI_NUMERICHOST | NI_NUMERICSERV) != 0)
		return fault_set(fault, -EINVAL, "spell the address that the daemon listens on");
	scheduler->listeners = scheduler->listeners ?: json_array();
	if (json_array_append_new(scheduler->listeners, json_pack("{s:s, s:i}", "address", host, "port",
								  (int)strtol(port, NULL, 10))) < 0)
		return fault_set(fault, -ENOMEM, "note the address that the daemon listens on");
	return 0;
}

struct policy *scheduler_policy(struct scheduler *scheduler)
{
	return policy_watch_get(scheduler->policy_watch);
}

int scheduler_make_folder(struct scheduler *scheduler, char **ret, struct fault *fault)
{
	char name[sizeof(JOBS_FOLDER) + MAIL_NAME_SIZE + 24];
	AUTO(free) char *path = NULL;

	snprintf(name, sizeof(name), JOBS_FOLDER "/%s-%lu", scheduler->inbox.name, ++scheduler->next_serial);
	path = path_join(scheduler->options.runtime_path, name);
	if (!path)
		return fault_set(fault, -ENOMEM, "name a folder");
	/* It is mostly empty, and so the first thing that a cleaner removes. */
	mkdirat(scheduler->options.runtime_fd, JOBS_FOLDER, 0700);
	if (mkdirat(scheduler->options.runtime_fd, name, 0700) < 0)
		return fault_set(fault, -errno, "create \"%s\"", path);
	*ret = TAKE(path);
	return 0;
}

static bool scheduler_is_busy(const struct scheduler *scheduler)
{
	return scheduler->context_count > scheduler->idle_context_count ||
	       !list_is_empty(&scheduler->mounts) || files_are_busy(scheduler->files) ||
	       scheduler->requests.count > 0 ||
	       workers_pending(scheduler->workers) >
		       (size_t)scheduler->inbox.is_looking + scheduler->gc.timed_task_pending +
			       scheduler->gc.reads_clock + cluster_tasks(scheduler->cluster);
}

int64_t scheduler_idle_ms(const struct scheduler *scheduler)
{
	return scheduler_is_busy(scheduler) ? 0 : (clock_steady_us() - scheduler->last_busy_us) / 1000;
}

static void scheduler_check_stopped(void *data)
{
	struct scheduler *scheduler = data;

	if (scheduler->context_count > 0 || scheduler->gc.runs > 0 || scheduler->gc.reads_clock ||
	    scheduler->inbox.is_looking || cluster_tasks(scheduler->cluster) > 0 ||
	    scheduler_is_busy(scheduler))
		loop_timer_start(&scheduler->stop_timer, scheduler->options.loop, 2, scheduler_check_stopped,
				 scheduler);
	else
		scheduler->on_stopped(scheduler->on_stopped_data);
}

void scheduler_stop(struct scheduler *scheduler, const char *reason, void (*on_stopped)(void *data),
		    void *data)
{
	struct fault fault;

	fault_say(&fault, -ECONNABORTED, "%s", reason);
	loop_timer_stop(&scheduler->inbox.timer);
	gc_stop_timers(scheduler);
	cluster_stop(scheduler->cluster);
	scheduler->stopping = true;
	scheduler->on_stopped = on_stopped;
	scheduler->on_stopped_data = data;
	LIST_EACH (active, &scheduler->all_contexts, struct active_context, link) {
		active_context_hold(active);
		handover_fail(active, &fault);
		watches_wake(active, NULL);
		LIST_EACH (job, &active->jobs, struct job, link)
			job_interrupt(job, JOB_CANCELED, fault.text);
		active_context_release(active);
	}
	files_stop(scheduler->files);
	peer_requests_stop(&scheduler->requests);
	mounts_end_all(scheduler);
	loop_timer_start(&scheduler->stop_timer, scheduler->options.loop, 0, scheduler_check_stopped,
			 scheduler);
}
