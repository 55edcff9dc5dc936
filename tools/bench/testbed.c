#include "tools/bench/testbed.h"

#include <fcntl.h>
#include <mntent.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "api/common/wire.h"
#include "base/dir.h"
#include "base/frame.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "base/tree.h"
#include "fs/view/common/mount.h"
#include "tools/client/call.h"
#include "tools/client/launch.h"
#include "tools/client/print.h"

#define HOME_PREFIX "bench."
#define HOME_MARK "made-by-workfs-bench"
#define HOME_RUNTIME "run"
#define HOME_MOUNT "view"
#define WORK_FOLDER "data"
#define KEPT_FD_MIN 10
#define VIEWS_END_MS 10000 /* they outlive a daemon that was killed */

static int path_put(char path[PATH_MAX], const char *left, const char *right)
{
	return snprintf(path, PATH_MAX, "%s/%s", left, right) < PATH_MAX ? 0 : -ENAMETOOLONG;
}

/* The table is read again after each removal, which shifts its lines. */
static int mounts_remove_beneath(const char *home, struct fault *fault)
{
	FILE *table = setmntent("/proc/self/mounts", "re");
	const struct mntent *mount;
	int r = 0;

	if (!table)
		return fault_set(fault, -errno, "open /proc/self/mounts");
	while (r >= 0 && (mount = getmntent(table))) {
		if (path_beneath(mount->mnt_dir, home) && (r = mount_remove(mount->mnt_dir, fault)) > 0)
			rewind(table);
	}
	endmntent(table);
	return r;
}

/* If its daemon was killed, mounts may be left, and a job's client may have started another. */
static int home_remove(const struct places *places, const char *home, struct fault *fault)
{
	AUTO(json_decref) json_t *params = json_object();
	AUTO(call_clear)
	struct call stop = {
		.op = "daemon.stop", .params = params, .never_starts = true, .awaits_close = true
	};
	const char *name = strrchr(home, '/') + 1;
	AUTO(free) char *parent = strndup(home, name - home);
	AUTO(close) int parent_fd = parent ? open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
	struct places own = *places;

	if (parent_fd < 0 || path_put(own.runtime, home, HOME_RUNTIME) < 0)
		return fault_set(fault, parent_fd < 0 ? -errno : -ENAMETOOLONG, "remove \"%s\"", home);
	if (call_run(&stop, &own, fault) < 0 || mounts_remove_beneath(home, fault) < 0 ||
	    tree_remove(parent_fd, name, fault) < 0)
		return fault_wrap(fault, "remove \"%s\"", home);
	return 0;
}

static int home_lock(const char *home)
{
	AUTO(close) int fd = open(home, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	return fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 ? errno_result(-1) : fd_take(&fd);
}

/* A home is marked once it is locked. Without the mark, a folder is one being made, or the user's own. */
static bool home_is_marked(const char *home)
{
	char mark[PATH_MAX];

	return path_put(mark, home, HOME_MARK) == 0 && access(mark, F_OK) == 0;
}

static void homes_sweep(const struct places *places, DIR *runtime)
{
	for (struct dirent *entry; dir_next(runtime, &entry) > 0;) {
		AUTO(close) int fd = -1;
		char home[PATH_MAX];
		struct fault fault;

		if (strncmp(entry->d_name, HOME_PREFIX, strlen(HOME_PREFIX)) != 0 ||
		    path_put(home, places->runtime, entry->d_name) < 0 || !home_is_marked(home))
			continue;
		fd = home_lock(home);
		if (fd >= 0 && home_remove(places, home, &fault) < 0)
			print_notice("%s", FAULT_MESSAGE(&fault));
	}
}

static int home_make(struct testbed *testbed, const struct places *places, struct fault *fault)
{
	AUTO(close) int claimed_fd = places_claim_runtime(places, fault);
	AUTO(closedir) DIR *runtime = NULL;
	int r;

	if (claimed_fd < 0)
		return claimed_fd;
	runtime = opendir(places->runtime);
	if (!runtime)
		return fault_set(fault, -errno, "open \"%s\"", places->runtime);
	homes_sweep(places, runtime);
	r = path_put(testbed->home, places->runtime, HOME_PREFIX "XXXXXX");
	if (r >= 0)
		r = testbed->home_fd = mkdtemp(testbed->home) ? home_lock(testbed->home) : errno_result(-1);
	if (r >= 0)
		r = errno_result(mknodat(testbed->home_fd, HOME_MARK, S_IFREG | 0600, 0));
	if (r >= 0)
		r = path_put(testbed->places.runtime, testbed->home, HOME_RUNTIME);
	if (r >= 0)
		r = errno_result(mkdirat(testbed->home_fd, HOME_RUNTIME, 0700));
	if (r >= 0)
		r = errno_result(mkdirat(testbed->home_fd, HOME_MOUNT, 0700));
	return r < 0 ? fault_set(fault, r, "make a folder in \"%s\"", places->runtime) : 0;
}

int testbed_open(struct testbed *testbed, const struct places *places, struct fault *fault)
{
	testbed->places = *places;
	testbed->places.runtime_is_default = false;
	if (home_make(testbed, places, fault) < 0 || volume_open(places->volume, &testbed->volume, fault) < 0)
		return fault->code;
	if (temp_context_sweep(testbed->volume, fault) < 0)
		print_notice("%s", FAULT_MESSAGE(fault));
	return 0;
}

pid_t testbed_fork(int death_signal)
{
	pid_t parent = getpid(), child = fork();

	if (child != 0)
		return child;
	signal(SIGTERM, SIG_DFL);
	if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, death_signal) < 0 || getppid() != parent)
		_exit(EXIT_FAILURE);
	return 0;
}

/* It shares both locks, so that no sweep comes while it is still ending after we were killed. */
__attribute__((noreturn)) static void daemon_become(const struct testbed *testbed, int ready_fd)
{
	int log_fd = openat(testbed->home_fd, HOME_RUNTIME "/" WIRE_LOG,
			    O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
	struct fault fault;

	if (log_fd < 0 || null_fd < 0 || fcntl(testbed->home_fd, F_DUPFD, KEPT_FD_MIN) < 0 ||
	    fcntl(testbed->temp.fd, F_DUPFD, KEPT_FD_MIN) < 0 || dup2(null_fd, STDIN_FILENO) < 0 ||
	    dup2(null_fd, STDOUT_FILENO) < 0 || dup2(log_fd, STDERR_FILENO) < 0 ||
	    dup2(ready_fd, WIRE_READY_FD) < 0 || fcntl(WIRE_READY_FD, F_SETFD, 0) < 0 || chdir("/") < 0)
		fault_set(&fault, -errno, "detach it");
	else
		launch_in_place(&testbed->places, (const char *[]){ "--on-demand", "--guest", NULL }, &fault);
	frame_send_json(ready_fd, WIRE_FAULT, jsonx_fault(&fault));
	_exit(EXIT_FAILURE);
}

int testbed_start_daemon(struct testbed *testbed, struct fault *fault)
{
	int ready[2], r;

	if (temp_context_take(testbed->volume, &testbed->temp, fault) < 0)
		return fault->code;
	if (pipe2(ready, O_CLOEXEC) < 0)
		return fault_set(fault, -errno, "make a pipe");
	testbed->daemon = errno_result(testbed_fork(SIGTERM));
	if (testbed->daemon == 0)
		daemon_become(testbed, ready[1]);
	close(ready[1]);
	r = testbed->daemon < 0 ? fault_set(fault, testbed->daemon, "fork")
				: launch_read_report(ready[0], "try: workfs doctor", fault);
	close(ready[0]);
	return r < 0 ? fault_wrap(fault, "start a daemon") : 0;
}

const char *testbed_context(const struct testbed *testbed, const char *role, char id[CONTEXT_ID_MAX + 1])
{
	snprintf(id, CONTEXT_ID_MAX + 1, "%s-%.64s", testbed->temp.name, role);
	return id;
}

int testbed_call(const struct testbed *testbed, const char *op, json_t *params, json_t **ret,
		 struct fault *fault)
{
	AUTO(call_clear) struct call call = { .op = op, .params = params, .never_starts = true };
	int r = call_run(&call, &testbed->places, fault);

	json_decref(params);
	if (r < 0)
		return r;
	if (call.no_daemon)
		return fault_say(fault, -ESRCH, "the run's daemon has ended");
	if (ret)
		*ret = TAKE(call.result);
	return 0;
}

static int work_open(const char *root, const char *id, int *ret, struct fault *fault)
{
	char path[PATH_MAX + CONTEXT_ID_MAX + sizeof(WORK_FOLDER) + 2];

	snprintf(path, sizeof(path), "%s/%s/" WORK_FOLDER, root, id);
	*ret = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return *ret < 0 ? fault_set(fault, -errno, "open \"%s\"", path) : 0;
}

/* The raw side has a context too: it lies as deep as the other, and no view follows its changes. */
int testbed_mount(struct testbed *testbed, struct fault *fault)
{
	char raw[CONTEXT_ID_MAX + 1], view[CONTEXT_ID_MAX + 1], mount[PATH_MAX];

	testbed_context(testbed, "raw", raw);
	testbed_context(testbed, "view", view);
	if (path_put(mount, testbed->home, HOME_MOUNT) < 0)
		return fault_set(fault, -ENAMETOOLONG, "mount in \"%s\"", testbed->home);
	if (testbed_call(testbed, "context.create", json_pack("{s:s}", "context", raw), NULL, fault) < 0 ||
	    testbed_call(testbed, "mount.add",
			 json_pack("{s:s, s:o}", "context", view, "path", jsonx_bytes(mount)), NULL,
			 fault) < 0 ||
	    work_open(testbed->places.volume, raw, &testbed->work_fds[SIDE_RAW], fault) < 0 ||
	    work_open(testbed->places.volume, view, &testbed->backing_fd, fault) < 0)
		return fault->code;
	return work_open(mount, view, &testbed->work_fds[SIDE_VIEW], fault);
}

int testbed_close(struct testbed *testbed, struct fault *fault)
{
	struct fault later;
	int r = 0;

	fd_close(&testbed->work_fds[SIDE_RAW]);
	fd_close(&testbed->work_fds[SIDE_VIEW]);
	fd_close(&testbed->backing_fd);
	if (testbed->daemon > 0 && kill(testbed->daemon, SIGTERM) == 0)
		TEMP_FAILURE_RETRY(waitpid(testbed->daemon, NULL, 0));
	if (testbed->home_fd >= 0)
		r = home_remove(&testbed->places, testbed->home, fault);
	fd_close(&testbed->home_fd);
	if (temp_context_release(testbed->volume, &testbed->temp, VIEWS_END_MS, &later) < 0) {
		*fault = later;
		r = fault_remedy(fault, "the next run removes it, and so does: workfs gc");
	}
	volume_close(TAKE(testbed->volume));
	return r < 0 ? fault_wrap(fault, "clean up") : 0;
}
