#include "tools/doctor/checks.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "api/common/text.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "build-info.h"
#include "fs/context/ownership.h"
#include "fs/volume/lock-reach.h"
#include "fs/volume/state.h"
#include "sched/core/stage-dir.h"
#include "sched/loopback/redirect.h"
#include "sched/policy/policy.h"
#include "sched/sandbox/limiter.h"
#include "sched/sandbox/remedy.h"
#include "tools/client/call.h"
#include "tools/client/places.h"
#include "tools/doctor/probe-host.h"
#include "tools/doctor/probe-volume.h"
#include "tools/doctor/rehearsal.h"

#define NEEDS(name) (UINT64_C(1) << CHECK_##name)
#define RUNTIME_REMEDY "set WORKFS_RUNTIME_DIR to a local folder that is yours alone"
#define STORAGE_REMEDY "put the volume on a local disk, NFS 4 or CephFS"
#define SHARING_REMEDY "share it through NFS 4 or CephFS, with their default options, or run only one node"

struct exam {
	const struct check_paths *paths;
	struct outcome *outcome;
	struct places places;
	char folder[PATH_MAX]; /* the volume, or where it would be made */
	char *hidden[4];
	struct config *config;
	struct rehearsal rehearsal;
	int here_fd, there_fd; /* the probe folder, through each mount */
};

/* It has one of the four ways to run. */
struct check {
	const char *name;
	uint64_t needs;
	bool is_optional;   /* its failure is a warning */
	const char *remedy; /* for a failure that names none */
	int (*run)(struct exam *exam, struct fault *fault);
	int (*run_on_host)(struct fault *fault);
	int (*run_on_one_mount)(int here_fd, int there_fd, struct fault *fault);
	int (*run_on_two_mounts)(int here_fd, int there_fd, struct fault *fault);
};

static int check_places(struct exam *exam, struct fault *fault)
{
	if (places_find(&exam->places, exam->paths->volume, exam->paths->config, false, fault) < 0)
		return fault->code;
	return verdict_say(fault, VERDICT_PASSED, "found the volume's, config and runtime folders");
}

static int check_config(struct exam *exam, struct fault *fault)
{
	if (config_load(exam->places.config, &exam->config, fault) < 0)
		return fault->code;
	return verdict_say(fault, VERDICT_PASSED, "\"%s\"", exam->places.config);
}

static int check_policy(struct exam *exam, struct fault *fault)
{
	AUTO(policy_unref) struct policy *policy = NULL;

	if (policy_load(exam->places.config, &policy, fault) < 0 ||
	    (exam->config && exam->config->binds &&
	     policy_check_binds(policy, exam->places.volume, fault) < 0))
		return fault->code;
	return verdict_say(fault, VERDICT_PASSED, "%s, and %s",
			   policy->settings ? "settings.json" : "no settings.json",
			   policy->sources ? "sources.json" : "no sources.json");
}

static int check_limits(struct exam *exam, struct fault *fault)
{
	enum limit_means means = exam->config->limits.means;
	AUTO(limiter_free) struct limiter *limiter = NULL;

	if (means == LIMIT_AUTO)
		return verdict_say(fault, VERDICT_PASSED, "\"auto\" takes the best means that works");
	if (limiter_new(means, true, &limiter, fault) < 0)
		return fault->code;
	return verdict_say(fault, VERDICT_PASSED, "the means that workfs.json names works");
}

static int check_io_uring(struct exam *exam, struct fault *fault)
{
	int r = probe_io_uring(fault);

	if (r >= 0 || (exam->config && exam->config->event_loop == CONFIG_LOOP_IO_URING))
		return r;
	fault_remedy(fault,
		     "not required, as epoll takes its place; to have it, allow io_uring in the seccomp "
		     "profile and the sysctl kernel.io_uring_disabled");
	return VERDICT_WARNING;
}

static int check_runtime(struct exam *exam, struct fault *fault)
{
	const char *path = exam->places.runtime;
	uid_t owner = exam->places.uid;
	AUTO(close) int fd = places_open_runtime(&exam->places, &owner, fault);
	AUTO(close) int probe_fd = -1;
	char nearest[PATH_MAX];
	struct stat status;

	if (fd < 0 && fd != -ENOENT)
		return fd;
	if (owner != exam->places.uid) {
		fault_say(fault, -EPERM, "\"%s\" belongs to user %u, who alone may start a daemon there",
			  path, owner);
		return fault_remedy(fault, "run workfs doctor as that user");
	}
	if (fd >= 0 && fstat(fd, &status) == 0 && (status.st_mode & (S_IWGRP | S_IWOTH)))
		return fault_say(fault, -EPERM, "others can write to the runtime folder \"%s\"", path);
	path_nearest(path, nearest);
	probe_fd = probe_dir_make(&exam->outcome->in_runtime, nearest, fault);
	return probe_fd < 0 ? probe_fd : verdict_say(fault, VERDICT_PASSED, "\"%s\"", path);
}

static int check_fuse(struct exam *exam, struct fault *fault)
{
	exam->hidden[0] = exam->places.runtime;
	exam->hidden[1] = exam->places.config;
	exam->hidden[2] = exam->config->stage_dir;
	exam->rehearsal.config = exam->config;
	exam->rehearsal.seen_at = exam->places.volume;
	exam->rehearsal.hidden = exam->hidden;
	return rehearsal_mount(&exam->rehearsal, fault);
}

static int check_sandbox(struct exam *exam, struct fault *fault)
{
	return rehearsal_run(&exam->rehearsal, fault);
}

static int check_volume(struct exam *exam, struct fault *fault)
{
	const char *path = exam->places.volume;
	AUTO(close) int fd = -1;

	path_nearest(path, exam->folder);
	fd = open(exam->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return fault_set(fault, -errno, "open \"%s\"", exam->folder);
	if (strcmp(exam->folder, path) == 0)
		return verdict_say(fault, VERDICT_PASSED, "\"%s\"", path);
	verdict_say(fault, VERDICT_WARNING, "\"%s\" does not exist, so \"%s\" is tried in its place", path,
		    exam->folder);
	fault_remedy(fault,
		     "first use creates it; if it should be there already, mount it or check --volume");
	return VERDICT_WARNING;
}

static int check_format(struct exam *exam, struct fault *fault)
{
	return probe_format(exam->places.volume, fault);
}

static bool is_single_node(const struct exam *exam)
{
	return exam->config && exam->config->is_single_node;
}

static int check_mount_options(struct exam *exam, struct fault *fault)
{
	return lock_reach_check(exam->folder, is_single_node(exam), fault);
}

static int check_room(struct exam *exam, struct fault *fault)
{
	return probe_room(exam->folder, fault);
}

static int check_write(struct exam *exam, struct fault *fault)
{
	return probe_write(exam->folder, &exam->outcome->on_volume, &exam->here_fd, fault);
}

static int check_rename(struct exam *exam, struct fault *fault)
{
	return probe_rename(exam->here_fd, fault);
}

static int check_owner(struct exam *exam, struct fault *fault)
{
	const struct config *config = exam->config;
	AUTO(close) int volume_fd = -1;
	AUTO(close) int state_fd = -1;

	if (!config || !config->binds)
		return verdict_say(fault, VERDICT_PASSED, "a FUSE view shows every file as the job's");
	volume_fd = open(exam->places.volume, O_PATH | O_DIRECTORY | O_CLOEXEC);
	state_fd = open_beneath(volume_fd, STATE_DIR, O_PATH | O_DIRECTORY, 0);
	if (ownership_check(state_fd < 0 ? exam->here_fd : state_fd, config->job_uid, fault) < 0 ||
	    ownership_give_folder(exam->here_fd, config->job_uid, config->job_gid, fault) < 0)
		return fault->code;
	return verdict_say(fault, VERDICT_PASSED, "contexts' files can belong to the jobs' user, %u",
			   config->job_uid);
}

static int check_stage(struct exam *exam, struct fault *fault)
{
	const struct config *config = exam->config;
	AUTO(close) int volume_fd = open(exam->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO(free) char *path = NULL;
	const char *needless = NULL;
	int64_t limit_bytes;

	if (stage_dir_find(config, exam->places.runtime, exam->places.volume, &path, fault) < 0)
		return fault->code;
	if (storage_is_local(volume_fd))
		needless = "the volume is local";
	else if (config->binds)
		needless = "this node has " BIND_SETTING;
	else if (!config->writes_behind)
		needless = "\"write_behind\" is false";
	if (needless)
		return verdict_say(fault, VERDICT_PASSED, "jobs don't write behind: %s", needless);
	limit_bytes = stage_dir_probe(path, config, fault);
	if (limit_bytes >= 0)
		return verdict_say(fault, VERDICT_PASSED,
				   "jobs write behind, through up to %lld MiB in \"%s\"",
				   (long long)(limit_bytes >> 20), path);
	fault_wrap(fault, "jobs don't write behind");
	return VERDICT_WARNING;
}

static int check_second_mount(struct exam *exam, struct fault *fault)
{
	if (!exam->paths->second_mount)
		return verdict_say(fault, VERDICT_NOT_TRIED, "needs --second-mount DIR");
	return probe_second_mount(exam->folder, &exam->outcome->on_volume, exam->paths->second_mount,
				  &exam->there_fd, fault);
}

static int check_second_mount_options(struct exam *exam, struct fault *fault)
{
	return lock_reach_check(exam->paths->second_mount, is_single_node(exam), fault);
}

/* A daemon that differs in any of these refuses every job. */
static int check_daemon(struct exam *exam, struct fault *fault)
{
	const char *const expected[][2] = {
		{ "version", WORKFS_VERSION },
		{ "volume", exam->places.volume },
		{ "config", exam->places.config },
	};
	AUTO(json_decref) json_t *params = json_object();
	AUTO(call_clear) struct call call = { .op = "daemon.status", .params = params, .never_starts = true };

	if (call_run(&call, &exam->places, fault) < 0)
		return fault->code;
	if (call.no_daemon)
		return verdict_say(fault, VERDICT_NOT_TRIED, "none is running");
	for (size_t i = 0; i < COUNT_OF(expected); i++) {
		const char *key = expected[i][0], *ours = expected[i][1];
		AUTO(json_decref) json_t *text = jsonx_string(ours);

		if (!json_equal(json_object_get(call.result, key), text))
			return fault_say(fault, -EINVAL, "the running daemon has the %s \"%s\", not \"%s\"",
					 key, string_at(call.result, key), ours);
	}
	return verdict_say(fault, VERDICT_PASSED, "answers, with this version, volume and config");
}

static int leftovers_remove(struct rehearsal *rehearsal, struct outcome *outcome, struct fault *fault)
{
	int r;

	rehearsal_end(rehearsal);
	r = probe_dir_remove(&outcome->in_runtime, fault);
	if (r < 0) {
		probe_dir_remove(&outcome->on_volume, &(struct fault){ 0 });
		return r;
	}
	return probe_dir_remove(&outcome->on_volume, fault);
}

static int check_cleanup(struct exam *exam, struct fault *fault)
{
	fd_close(&exam->here_fd);
	fd_close(&exam->there_fd);
	if (leftovers_remove(&exam->rehearsal, exam->outcome, fault) < 0)
		return fault->code;
	return verdict_say(fault, VERDICT_PASSED, "nothing is left");
}

static const struct check checks[CHECK_COUNT] = {
	[CHECK_USER_NAMESPACES] = { "user_namespaces", 0, false,
				    "use a kernel built with CONFIG_USER_NS and CONFIG_PID_NS, outside a "
				    "chroot",
				    .run_on_host = probe_user_namespaces },
	[CHECK_PROC] = { "proc", NEEDS(USER_NAMESPACES), false, REMEDY_MASKED_PROC,
			 .run_on_host = probe_fresh_proc },
	[CHECK_LANDLOCK] = { "landlock", 0, true,
			     "not required; to have it, boot Linux 5.19 or later with landlock in lsm=",
			     .run_on_host = probe_landlock },
	[CHECK_CGROUPS] = { "cgroups", 0, true,
			    "not required; to have them, run workfsd in a systemd unit with Delegate=yes",
			    .run_on_host = probe_cgroups },
	[CHECK_CAPABILITIES] = { "capabilities", 0, true,
				 "give a root daemon CAP_DAC_OVERRIDE and CAP_FOWNER",
				 .run_on_host = probe_capabilities },
	[CHECK_NFTABLES] = { "nftables", NEEDS(USER_NAMESPACES), true,
			     "only programs that use https_proxy reach hosts; for the others, load the "
			     "kernel "
			     "modules " REDIRECT_MODULES,
			     .run_on_host = probe_nftables },
	[CHECK_SOCK_DIAG] = { "sock_diag", NEEDS(USER_NAMESPACES), true,
			      "not required, but parallel jobs connect faster with the kernel modules "
			      "inet_diag, tcp_diag and udp_diag",
			      .run_on_host = probe_sock_diag },
	[CHECK_RAW_SOCKETS] = { "raw_sockets", NEEDS(USER_NAMESPACES), true,
				"beside another job, a connection that is closed at once may be refused; let "
				"seccomp, AppArmor and SELinux allow the daemon raw sockets",
				.run_on_host = probe_raw_sockets },
	[CHECK_THREADS] = { "threads", 0, false, "allow threads", .run_on_host = probe_threads },
	[CHECK_PROGRAMS] = { "programs", 0, false, "install workfs again, with the libraries that it needs",
			     .run_on_host = probe_programs },
	[CHECK_RIPGREP] = { "ripgrep", 0, true, "to search files, install the package ripgrep",
			    .run_on_host = probe_ripgrep },
	[CHECK_PLACES] = { "places", 0, false, "check --volume, --config and WORKFS_RUNTIME_DIR",
			   .run = check_places },
	[CHECK_CONFIG] = { "config", NEEDS(PLACES), false, "correct workfs.json", .run = check_config },
	[CHECK_POLICY] = { "policy", NEEDS(PLACES), false, "correct that file: no daemon starts with it",
			   .run = check_policy },
	[CHECK_LIMITS] = { "limits", NEEDS(CONFIG), false, "set \"limits.means\" to \"auto\" in workfs.json",
			   .run = check_limits },
	[CHECK_IO_URING] = { "io_uring", 0, false, "set \"event_loop\" to \"epoll\" in workfs.json",
			     .run = check_io_uring },
	[CHECK_RUNTIME] = { "runtime", NEEDS(PLACES), false, RUNTIME_REMEDY, .run = check_runtime },
	[CHECK_FUSE] = { "fuse", NEEDS(THREADS) | NEEDS(CONFIG) | NEEDS(RUNTIME), false,
			 "allow FUSE mounts in the runtime folder, and leave room there", .run = check_fuse },
	[CHECK_SANDBOX] = { "sandbox", NEEDS(USER_NAMESPACES) | NEEDS(PROC) | NEEDS(FUSE), false,
			    "check \"sandbox\" in workfs.json, and that /bin/bash runs",
			    .run = check_sandbox },
	[CHECK_VOLUME] = { "volume", NEEDS(PLACES), false, "mount it again, or choose another with --volume",
			   .run = check_volume },
	[CHECK_FORMAT] = { "format", NEEDS(VOLUME), false, "repair .workfs, or choose another --volume",
			   .run = check_format },
	[CHECK_MOUNT_OPTIONS] = { "mount_options", NEEDS(VOLUME), false, STORAGE_REMEDY,
				  .run = check_mount_options },
	[CHECK_ROOM] = { "room", NEEDS(VOLUME), false, STORAGE_REMEDY, .run = check_room },
	[CHECK_WRITE] = { "write", NEEDS(FORMAT), false, STORAGE_REMEDY, .run = check_write },
	[CHECK_FLOCK] = { "flock", NEEDS(WRITE), false, STORAGE_REMEDY, .run_on_one_mount = probe_flock },
	[CHECK_RECORD_LOCKS] = { "record_locks", NEEDS(WRITE), false, STORAGE_REMEDY,
				 .run_on_one_mount = probe_record_locks },
	[CHECK_EXCLUSIVE_CREATE] = { "exclusive_create", NEEDS(WRITE), false, STORAGE_REMEDY,
				     .run_on_one_mount = probe_exclusive_create },
	[CHECK_RENAME] = { "rename", NEEDS(WRITE), false, STORAGE_REMEDY, .run = check_rename },
	[CHECK_OWNER] = { "owner", NEEDS(WRITE), false, STORAGE_REMEDY, .run = check_owner },
	[CHECK_STAGE] = { "stage", NEEDS(CONFIG) | NEEDS(VOLUME), false, "correct workfs.json",
			  .run = check_stage },
	[CHECK_SECOND_MOUNT] = { "second_mount", NEEDS(WRITE), false,
				 "give --second-mount the volume's own folder, as another mount has it",
				 .run = check_second_mount },
	[CHECK_SECOND_MOUNT_OPTIONS] = { "second_mount_options", NEEDS(SECOND_MOUNT), false, SHARING_REMEDY,
					 .run = check_second_mount_options },
	[CHECK_SECOND_FLOCK] = { "second_flock", NEEDS(SECOND_MOUNT), false, SHARING_REMEDY,
				 .run_on_two_mounts = probe_flock },
	[CHECK_SECOND_RECORD_LOCKS] = { "second_record_locks", NEEDS(SECOND_MOUNT), false, SHARING_REMEDY,
					.run_on_two_mounts = probe_record_locks },
	[CHECK_SECOND_EXCLUSIVE_CREATE] = { "second_exclusive_create", NEEDS(SECOND_MOUNT), false,
					    SHARING_REMEDY, .run_on_two_mounts = probe_exclusive_create },
	[CHECK_SECOND_VISIBILITY] = { "second_visibility", NEEDS(SECOND_MOUNT), false, SHARING_REMEDY,
				      .run_on_two_mounts = probe_visibility },
	[CHECK_DAEMON] = { "daemon", NEEDS(RUNTIME), false,
			   "end it with \"workfs stop\", or set another WORKFS_RUNTIME_DIR",
			   .run = check_daemon },
	[CHECK_CLEANUP] = { "cleanup", 0, false,
			    "remove that folder, and check that the storage allows deleting",
			    .run = check_cleanup },
};

const char *check_name(enum check_id id)
{
	return checks[id].name;
}

static int check_try(struct exam *exam, const struct check *check, struct fault *fault)
{
	for (int id = 0; id < CHECK_COUNT; id++) {
		int verdict = exam->outcome->findings[id].verdict;

		if ((check->needs >> id & 1) && (verdict < 0 || verdict == VERDICT_NOT_TRIED))
			return verdict_say(fault, VERDICT_NOT_TRIED, "needs %s", checks[id].name);
	}
	if (check->run_on_host)
		return check->run_on_host(fault);
	if (check->run_on_one_mount)
		return check->run_on_one_mount(exam->here_fd, exam->here_fd, fault);
	if (check->run_on_two_mounts)
		return check->run_on_two_mounts(exam->here_fd, exam->there_fd, fault);
	return check->run(exam, fault);
}

/* In a child, so that its death costs only this check. The finding is in shared memory. */
static int check_try_apart(struct exam *exam, const struct check *check, struct finding *finding)
{
	pid_t pid = fork();
	int status;

	if (pid == 0) {
		prctl(PR_SET_PDEATHSIG, (long)SIGKILL);
		finding->verdict = check_try(exam, check, &finding->fault);
		_exit(0);
	}
	if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
		return fault_set(&finding->fault, -errno, "run a process for it");
	return status == 0 ? finding->verdict : check_died(&finding->fault);
}

int check_died(struct fault *fault)
{
	fault_say(fault, -EIO, "the process that tried it died");
	return fault_remedy(fault, "look for a seccomp or out-of-memory kill in dmesg");
}

void checks_run(const struct check_paths *paths, struct outcome *outcome)
{
	struct exam exam = {
		.paths = paths,
		.outcome = outcome,
		.rehearsal.probe_dir = &outcome->in_runtime,
		.here_fd = -1,
		.there_fd = -1,
	};

	for (int id = 0; id < CHECK_COUNT; id++) {
		const struct check *check = &checks[id];
		struct finding *finding = &outcome->findings[id];
		int verdict = check->is_optional ? check_try_apart(&exam, check, finding)
						 : check_try(&exam, check, &finding->fault);

		if (verdict < 0 && !finding->fault.remedy[0])
			fault_remedy(&finding->fault, "%s", check->remedy);
		finding->verdict = verdict < 0 && check->is_optional ? VERDICT_WARNING : verdict;
		outcome->done = id + 1;
	}
	config_free(exam.config);
}

int checks_clean_up(struct outcome *outcome, struct fault *fault)
{
	return leftovers_remove(&(struct rehearsal){ .probe_dir = &outcome->in_runtime }, outcome, fault);
}
