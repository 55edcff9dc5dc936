/*
 * A process identity reads:
 *
 *     {"host": "a", "boot": "...", "pid_ns": 4026531836, "time_ns": 4026531834, "local": true,
 *      "processes": [{"pid": 41, "start": 1234}]}
 *
 * A view server also has "thread". In a pod it also has "pod", which is sched/cluster's to write and to
 * judge.
 *
 * A namespace's number is used again only once it has no process left, so a match
 * by chance can't pass off a live process as gone.
 */
#include "sched/store/process-identity.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "sched/store/proc-stat.h"

#define BOOT_ID_LENGTH 36
#define THREAD_PAUSE_US 2000
#define PROC_FILE_MAX (1024 * 1024) /* status lists every group */

/* Where a process id and a start time have their meaning. */
struct place {
	char host[HOST_NAME_MAX + 1];
	char boot[BOOT_ID_LENGTH + 1];
	json_int_t pid_ns, time_ns;
};

static int proc_read(const char *path, char **ret)
{
	AUTO(close) int fd = errno_result(open(path, O_RDONLY | O_CLOEXEC));
	size_t size;

	return fd < 0 ? fd : io_read_all(fd, PROC_FILE_MAX, ret, &size);
}

static int process_start_time(pid_t pid, int64_t *ret)
{
	AUTO(free) char *text = NULL;
	char path[32];
	int r;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	r = proc_read(path, &text);
	return r < 0 ? r : proc_stat_start_time(text, ret);
}

/* NSpid has one number for each namespace from that of /proc down to ours. */
static bool proc_is_ours(void)
{
	AUTO(free) char *status = NULL;
	char line[32];

	if (proc_read("/proc/self/status", &status) < 0)
		return false;
	/* gVisor has no such line, and always shows the reader's own namespace. */
	snprintf(line, sizeof(line), "\n%s:\t%d\n", strstr(status, "\nNSpid:") ? "NSpid" : "Pid", getpid());
	return strstr(status, line);
}

static int place_read(struct place *ret, struct fault *fault)
{
	struct place place = { 0 };
	AUTO(free) char *boot = NULL;
	struct stat info;
	int r = proc_read("/proc/sys/kernel/random/boot_id", &boot);

	if (r < 0 || strlen(boot) < BOOT_ID_LENGTH)
		return fault_set(fault, r < 0 ? r : -EBADMSG, "read the boot id");
	memcpy(place.boot, boot, BOOT_ID_LENGTH);
	if (!proc_is_ours())
		return fault_say(fault, -EXDEV, "/proc does not show this daemon's PID namespace");
	if (stat("/proc/self/ns/pid", &info) < 0)
		return fault_set(fault, errno_result(-1), "identify the PID namespace");
	place.pid_ns = (json_int_t)info.st_ino;
	if (stat("/proc/self/ns/time", &info) == 0)
		place.time_ns = (json_int_t)info.st_ino;
	else if (errno != ENOENT)
		return fault_set(fault, errno_result(-1), "identify the time namespace");
	gethostname(place.host, sizeof(place.host) - 1);
	*ret = place;
	return 0;
}

/* A failure is not remembered, and neither is a parent's answer. */
static bool place_get_cached(struct place *ret)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct place place;
	static pid_t owner;
	pid_t self = getpid();
	struct fault fault;
	bool known;

	pthread_mutex_lock(&lock);
	if (owner != self && place_read(&place, &fault) == 0)
		owner = self;
	known = owner == self;
	*ret = place;
	pthread_mutex_unlock(&lock);
	return known;
}

json_t *process_identity_new(const pid_t *pids, size_t count, bool volume_is_local)
{
	AUTO(json_decref) json_t *processes = json_array();
	struct place place;

	if (count == 0 || !place_get_cached(&place))
		return NULL;
	for (size_t i = 0; i < count; i++) {
		int64_t start;

		if (process_start_time(pids[i], &start) < 0 ||
		    json_array_append_new(processes, json_pack("{s:i, s:I}", "pid", pids[i], "start",
							       (json_int_t)start)) < 0)
			return NULL;
	}
	return json_pack("{s:o, s:s, s:I, s:I, s:b, s:O}", "host", jsonx_string(place.host), "boot",
			 place.boot, "pid_ns", place.pid_ns, "time_ns", place.time_ns, "local",
			 volume_is_local, "processes", processes);
}

void process_identity_name_thread(json_t *identity, pid_t thread)
{
	json_t *processes = json_object_get(identity, "processes");

	if (thread > 0)
		json_object_set_new(json_array_get(processes, json_array_size(processes) - 1), "thread",
				    json_integer(thread));
}

static bool process_unpack(json_t *process, pid_t *ret_pid, int64_t *ret_start)
{
	json_int_t pid, start;

	if (json_unpack(process, "{s:I, s:I}", "pid", &pid, "start", &start) < 0 || pid <= 0 ||
	    pid > INT_MAX || start < 0)
		return false;
	*ret_pid = (pid_t)pid;
	*ret_start = start;
	return true;
}

static bool process_identity_unpack(const json_t *identity, struct place *place, int *local,
				    json_t **processes)
{
	const char *host, *boot;
	int64_t start;
	pid_t pid;

	if (json_unpack((json_t *)identity, "{s:s, s:s, s:I, s:I, s:b, s:o}", "host", &host, "boot", &boot,
			"pid_ns", &place->pid_ns, "time_ns", &place->time_ns, "local", local, "processes",
			processes) < 0 ||
	    strlen(boot) != BOOT_ID_LENGTH || strspn(boot, "0123456789abcdef-") != BOOT_ID_LENGTH)
		return false;
	snprintf(place->host, sizeof(place->host), "%s", host);
	memcpy(place->boot, boot, sizeof(place->boot));
	for (size_t i = 0; i < json_array_size(*processes); i++) {
		if (!process_unpack(json_array_get(*processes, i), &pid, &start))
			return false;
	}
	return json_array_size(*processes) > 0;
}

static int pidfd_await(int fd, int64_t until_us)
{
	int r;

	do {
		int64_t left_ms = (until_us - clock_steady_us() + 999) / 1000;

		r = errno_result(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1,
				      left_ms > 0 ? (int)left_ms : 0));
	} while (r == -EINTR);
	return r;
}

/*
 * 1: gone; 0: not yet. Absence is asked of the kernel, since /proc may hide other users' processes.
 * Start times are shifted by the reader's time namespace, so they compare only within one.
 */
static int process_is_gone(pid_t pid, int64_t start, bool same_clock, int64_t until_us)
{
	AUTO(close) int fd = errno_result(syscall(SYS_pidfd_open, pid, 0));
	int64_t start_now;

	if (fd < 0 && getpgid(pid) < 0 && errno == ESRCH)
		return 1;
	if (same_clock && process_start_time(pid, &start_now) == 0 && start_now != start)
		return 1;
	return fd < 0 ? fd : pidfd_await(fd, until_us);
}

/* A process that is being killed loses that thread too, while another may still be writing. */
static bool thread_has_ended(pid_t pid, json_int_t thread)
{
	AUTO(free) char *status = NULL;
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/task/%lld", pid, thread);
	if (access(path, F_OK) == 0 || errno != ENOENT)
		return false;
	snprintf(path, sizeof(path), "/proc/%d/status", pid);
	return proc_read(path, &status) >= 0 && strstr(status, "\nState:\tS");
}

static int server_is_done(pid_t pid, int64_t start, json_int_t thread, bool same_clock, int64_t until_us)
{
	int r;

	while ((r = process_is_gone(pid, start, same_clock, 0)) == 0 && !thread_has_ended(pid, thread)) {
		if (clock_steady_us() >= until_us)
			return 0;
		usleep(THREAD_PAUSE_US);
	}
	return r < 0 ? r : 1;
}

static int processes_check(json_t *processes, const char *host, bool same_clock, int wait_ms,
			   struct fault *fault)
{
	int64_t until_us = clock_steady_us() + wait_ms * 1000LL, start;
	pid_t pid;

	for (size_t i = 0; process_unpack(json_array_get(processes, i), &pid, &start); i++) {
		json_int_t thread =
			json_integer_value(json_object_get(json_array_get(processes, i), "thread"));
		int r = thread ? server_is_done(pid, start, thread, same_clock, until_us)
			       : process_is_gone(pid, start, same_clock, until_us);

		if (r == 0)
			return fault_say(fault, -EBUSY, "process %d on host \"%s\" has not ended", pid, host);
		if (r < 0) {
			fault_set(fault, r, "look for process %d on host \"%s\"", pid, host);
			return fault->code = -EBUSY;
		}
	}
	return 0;
}

int process_identity_check(const json_t *identity, bool volume_is_local, int wait_ms, struct fault *fault)
{
	struct place then, now = { 0 };
	json_t *processes;
	int was_local;

	if (!process_identity_unpack(identity, &then, &was_local, &processes))
		return fault_say(fault, -EBUSY, "the record of the job's processes is missing or malformed");
	if (place_read(&now, fault) < 0) {
		fault->code = -EBUSY;
	} else if (strcmp(then.boot, now.boot) != 0) {
		if (was_local && volume_is_local)
			return 0;
		fault_say(fault, -EBUSY, "it ran on another machine, or before this one restarted");
	} else if (then.pid_ns != now.pid_ns) {
		fault_say(fault, -EBUSY, "it ran in another PID namespace");
	} else {
		return processes_check(processes, then.host, then.time_ns == now.time_ns, wait_ms, fault);
	}
	return fault_wrap(fault, "can't tell whether process %lld on host \"%s\" has ended",
			  json_integer_value(json_object_get(json_array_get(processes, 0), "pid")),
			  then.host);
}
