#include "sched/core/node.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "base/path.h"
#include "base/table.h"
#include "base/tree.h"
#include "fs/volume/storage.h"
#include "worktree/helper.h"

/* In the runtime folder: the outlines of views without FUSE, and the volumes of stateless jobs. */
#define GIT_MEMORY_MIN_BYTES (INT64_C(256) << 20)
#define GIT_CPU_MIN_MS INT64_C(30000)
#define JOBS_FOLDER "jobs"
#define POLICY_POLL_MS 250
#define POLICY_WANTED_US 2000000
#define POLICY_RECENT_US 500000

static int find_program(const char *name, char **ret, struct fault *fault)
{
	int r = path_find_program(name, ret);

	if (r >= 0)
		return 0;
	fault_set(fault, r, "find the program \"%s\"", name);
	return fault_remedy(fault, "install workfs again");
}

/* Two daemons on one machine differ in their runtime folders. */
static int node_name(struct node *node, struct fault *fault)
{
	const char *configured = node->config->node;
	char host[HOST_NAME_MAX + 1] = "", name[sizeof(host) + 24], source[64];
	struct stat runtime;

	if (fstat(node->runtime_fd, &runtime) < 0)
		return fault_set(fault, -errno, "inspect the runtime folder");
	gethostname(host, sizeof(host) - 1);
	snprintf(name, sizeof(name), "%s:%d", host, getpid());
	snprintf(source, sizeof(source), "workfs-%jx-%jx", (uintmax_t)runtime.st_dev,
		 (uintmax_t)runtime.st_ino);
	if (io_random_hex(node->inbox, sizeof(node->inbox)) < 0)
		return fault_set(fault, -errno, "name this node");
	node->name = strdup(configured ? configured : name);
	node->mount_source = strdup(source);
	if (!node->name || !node->mount_source)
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
static int node_clear_runtime(struct node *node, struct fault *fault)
{
	if (job_folders_remove(node->runtime_fd, fault) < 0) {
		fault_wrap(fault, "clean up after an earlier daemon");
		log_fault(fault);
	}
	if (mkdirat(node->runtime_fd, JOBS_FOLDER, 0700) < 0 && errno != EEXIST)
		return fault_set(fault, -errno, "create \"%s/" JOBS_FOLDER "\"", node->runtime_path);
	return 0;
}

static int node_choose_limits(struct node *node, struct fault *fault)
{
	enum limit_means means = node->config->limits.means;

	if (limiter_new(means, false, &node->limiter, fault) < 0)
		return fault->code;
	if (means == LIMIT_AUTO && limiter_means(node->limiter) == LIMIT_RLIMIT)
		log_line("jobs get rlimits, not cgroups: %s", fault->text);
	return 0;
}

static void policy_look_work(struct look *look)
{
	const struct node *node = CONTAINER_OF(look, struct node, policy_look);

	policy_watch_read(node->policy_watch, node->config, node->volume->path);
}

static void policy_look_done(struct look *look)
{
	struct node *node = CONTAINER_OF(look, struct node, policy_look);

	node->policy_read_us = look->started_us;
	policy_watch_adopt(node->policy_watch);
}

/* Daemons may share the folder that the variable names, so each has one of its own in it. */
static int node_new_system_copy(struct node *node, struct fault *fault)
{
	const char *shared = getenv("WORKFS_SYSTEM_COPY_DIR");
	char own[PATH_MAX];

	if (shared) {
		snprintf(own, sizeof(own), "%s/%jx", shared, (uintmax_t)text_hash(node->runtime_path));
		mkdir(own, 0700);
	}
	return system_copy_new(shared ? own : node->runtime_path, node->volume->path, &node->system, fault);
}

int node_open(struct node *node, struct fault *fault)
{
	const struct config *config = node->config;
	const char *bound_volume = config->binds ? node->volume->path : NULL;

	list_init(&node->views);
	node->last_busy_us = clock_steady_us();
	if (policy_watch_new(node->config_path, bound_volume, &node->policy_watch, fault) < 0 ||
	    node_name(node, fault) < 0 || find_program("workfs-init", &node->init_program, fault) < 0 ||
	    find_program("workfs-view", &node->view_program, fault) < 0 ||
	    stage_dir_open(&node->stage, config, node->runtime_path, node->volume, node->inbox, fault) < 0 ||
	    node_clear_runtime(node, fault) < 0 || node_choose_limits(node, fault) < 0 ||
	    node_new_system_copy(node, fault) < 0 || git_helper_new(&node->git, fault) < 0 ||
	    workers_new(node->loop, &node->config_workers, fault) < 0)
		return fault->code;
	node->policy_look = (struct look){
		.loop = node->loop,
		.workers = node->config_workers,
		.work = policy_look_work,
		.done = policy_look_done,
	};
	look_init(&node->policy_look);
	return workers_new(node->loop, &node->workers, fault);
}

void node_close(struct node *node)
{
	if (node->workers)
		workers_free(node->workers);
	if (node->git)
		git_helper_free(node->git);
	workers_free(node->config_workers);
	loop_timer_stop(&node->policy_timer);
	policy_watch_free(node->policy_watch);
	limiter_free(node->limiter);
	system_copy_free(node->system);
	stage_dir_close(&node->stage);
	free(node->name);
	free(node->mount_source);
	free(node->init_program);
	free(node->view_program);
}

bool node_has_tasks(const struct node *node)
{
	return workers_pending(node->workers) + workers_pending(node->config_workers) > 0;
}

static void node_poll_policy(void *data)
{
	struct node *node = data;

	if (node->stopping || clock_steady_us() - node->policy_asked_us > POLICY_WANTED_US)
		return;
	look_start(&node->policy_look);
	loop_timer_start(&node->policy_timer, node->loop, POLICY_POLL_MS, node_poll_policy, node);
}

struct policy *node_policy(struct node *node)
{
	node->policy_asked_us = clock_steady_us();
	if (!loop_timer_is_running(&node->policy_timer))
		loop_timer_start(&node->policy_timer, node->loop, POLICY_POLL_MS, node_poll_policy, node);
	return policy_watch_get(node->policy_watch);
}

bool node_policy_is_recent(const struct node *node)
{
	return clock_steady_us() - node->policy_read_us < POLICY_RECENT_US;
}

int node_policy_check(const struct node *node, struct fault *fault)
{
	const struct fault *malformed = policy_watch_fault(node->policy_watch);
	const struct look *look = &node->policy_look;

	if (look->is_running && look->started_us != node->policy_read_us &&
	    clock_steady_us() - look->started_us > POLICY_RECENT_US)
		return look_explain_silence(fault);
	if (!malformed)
		return 0;
	*fault = *malformed;
	return fault->code;
}

int node_make_folder(struct node *node, char **ret, struct fault *fault)
{
	char name[sizeof(JOBS_FOLDER) + MAIL_NAME_SIZE + 24];
	AUTO(free) char *path = NULL;

	snprintf(name, sizeof(name), JOBS_FOLDER "/%s-%lu", node->inbox, ++node->folder_count);
	path = path_join(node->runtime_path, name);
	if (!path)
		return fault_set(fault, -ENOMEM, "name a folder");
	/* It is mostly empty, and so the first thing that a cleaner removes. */
	mkdirat(node->runtime_fd, JOBS_FOLDER, 0700);
	if (mkdirat(node->runtime_fd, name, 0700) < 0)
		return fault_set(fault, -errno, "create \"%s\"", path);
	*ret = TAKE(path);
	return 0;
}

int git_request_limit(json_t *request, int64_t memory_bytes, int64_t cpu_ms)
{
	json_t *limits =
		json_pack("{s:I, s:I}", "memory_bytes", (json_int_t)MAX(memory_bytes, GIT_MEMORY_MIN_BYTES),
			  "cpu_ms", (json_int_t)MAX(cpu_ms, GIT_CPU_MIN_MS));

	return json_object_update_new(request, limits) < 0 ? -ENOMEM : 0;
}

int git_request_allow_copying(const struct node *node, json_t *request)
{
	const struct config *config = node->config;

	return git_request_limit(request, config->limits.memory_bytes,
				 MAX(config->max_timeout_ms, config->max_background_ms));
}

json_t *git_request_new(const struct node *node, const char *context, const char *name)
{
	const struct config *config = node->config;
	AUTO(json_decref)
	json_t *request = json_pack("{s:o, s:s*, s:s*}", "volume", jsonx_bytes(node->volume->path), "context",
				    context, "name", name);

	if (context && git_request_limit(request, config->limits.memory_bytes, config->max_timeout_ms) < 0)
		return NULL;
	return TAKE(request);
}
