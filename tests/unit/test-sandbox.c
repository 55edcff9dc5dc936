/*
 * Real sandboxes, with a plain folder for the view. Under root each test has a
 * mount namespace of its own, with an empty /opt to stand for a shown toolchain.
 */
#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/path.h"
#include "sched/sandbox/channel.h"
#include "sched/sandbox/limit-entry.h"
#include "sched/system/system-copy.h"
#include "tests/unit/unit.h"

#define NONCE "0123456789abcdef0123456789abcdef"
#define JOB_ID 54321
#define FOREVER_MS 600000 /* longer than a test may take */
#define LIST(...) ((char *const[]){ __VA_ARGS__, NULL })

static struct sandbox_spec spec;
static struct system_copy *copy;
static const char *copy_dir = ".";
static struct sandbox_event exited, done;
static struct fault fault;
static char out[8192], err[8192];

static void host_run(const char *script)
{
	ck_assert_msg(system(script) == 0, "%s", script);
}

static bool skip_without_root(void)
{
	if (geteuid() != 0)
		fprintf(stderr, "SKIP %s: it needs root, to arrange the host's mounts\n", tcase_name());
	return geteuid() != 0;
}

static void set_up(void)
{
	static char program[4096], view[4096];
	bool is_root = geteuid() == 0;

	/* By descriptor, so that it is still found once the test is an ordinary user. */
	snprintf(program, sizeof(program), "%s/workfs-init", getenv("WORKFS_PROGRAMS") ?: ".");
	snprintf(program, sizeof(program), "/proc/self/fd/%d", open(program, O_PATH | O_CLOEXEC));
	host_run("mkdir -p view/demo/.scratch view/demo/.home");
	if (is_root) {
		ck_assert_int_eq(unshare(CLONE_NEWNS), 0);
		ck_assert_int_eq(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
		ck_assert_int_eq(mount("tmpfs", "/opt", "tmpfs", 0, "mode=755"), 0);
		/* On a disk, the copy of /etc would take most of each test's time. */
		copy_dir = "/mnt";
		ck_assert_int_eq(mount("tmpfs", copy_dir, "tmpfs", 0, NULL), 0);
		host_run("chown -R 54321:54321 view");
	}
	snprintf(view, sizeof(view), "%s/view", unit_dir());
	spec = (struct sandbox_spec){ .init_program = program,
				      .view_mount = view,
				      .volume_path = "/srv/volume",
				      .context_id = "demo",
				      .uid = is_root ? JOB_ID : geteuid(),
				      .gid = is_root ? JOB_ID : getegid(),
				      .grace_ms = 100 };
}

static void become_ordinary(void)
{
	if (geteuid() != 0)
		return;
	spec.view_mount = "view";
	ck_assert_int_eq(chmod(".", 0755), 0);
	ck_assert(!setgroups(0, NULL) && !setgid(JOB_ID) && !setuid(JOB_ID) && !prctl(PR_SET_DUMPABLE, 1L));
}

static void await(int fd)
{
	ck_assert_int_eq(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 30000), 1);
}

static struct sandbox_event expect(struct sandbox *sandbox, enum sandbox_event_kind kind)
{
	struct sandbox_event event;

	await(sandbox->channel_fd);
	ck_assert_int_eq(sandbox_next_event(sandbox, &event), 1);
	ck_assert_msg(event.kind == kind, "event %d: %s", event.kind, FAULT_MESSAGE(&event.fault));
	return event;
}

static int start_alone(struct sandbox **ret)
{
	AUTO(netns_close) struct netns netns = NETNS_CLOSED;
	struct sandbox_spec own = spec;
	int r;

	/* The first time, for the user that the test has become. */
	if (!copy)
		ASSERT_OK(system_copy_new(copy_dir, spec.volume_path, &copy, &fault)
				  ?: system_copy_refresh(copy, NULL, &fault),
			  &fault);
	own.system_copy = system_copy_path(copy);
	own.netns = &netns;
	r = netns_open(&netns, &fault);
	return r < 0 ? r : sandbox_start(&own, ret, &fault);
}

static struct sandbox *start(const char *script, char *const *argv)
{
	struct sandbox *sandbox;

	ASSERT_OK(start_alone(&sandbox), &fault);
	expect(sandbox, SANDBOX_READY);
	fd_close(&sandbox->stdin_fd);
	if (script || argv)
		ASSERT_OK(sandbox_run(sandbox,
				      &(struct sandbox_command){ NONCE, script, argv,
								 .stop_grace_ms = spec.grace_ms },
				      &fault),
			  &fault);
	return sandbox;
}

static void expect_gone(struct sandbox *sandbox)
{
	pid_t pid = sandbox->pid;

	await(sandbox->pid_fd);
	ck_assert_int_eq(sandbox_next_event(sandbox, &(struct sandbox_event){ 0 }), -EPIPE);
	sandbox_free(sandbox);
	ck_assert_int_eq(waitpid(pid, NULL, WNOHANG), -1);
}

static void finish(struct sandbox *sandbox)
{
	exited = expect(sandbox, SANDBOX_EXITED);
	done = expect(sandbox, SANDBOX_DONE);
	ck_assert(!strcmp(exited.nonce, NONCE) && !strcmp(done.nonce, NONCE));
	memset(out, 0, sizeof(out));
	memset(err, 0, sizeof(err));
	ck_assert_int_ge(read(sandbox->stdout_fd, out, sizeof(out) - 1), 0);
	ck_assert_int_ge(read(sandbox->stderr_fd, err, sizeof(err) - 1), 0);
	expect_gone(sandbox);
}

static void expect_output(const char *script, const char *expected)
{
	finish(start(script, NULL));
	ck_assert_msg(!strcmp(out, expected), "%.200s\nprinted: %.1000s\nerrors: %.1000s", script, out, err);
}

static void expect_refusal(const char *words)
{
	struct sandbox *sandbox;

	if (start_alone(&sandbox) == 0) {
		fault = expect(sandbox, SANDBOX_FAILED).fault;
		expect_gone(sandbox);
	}
	ck_assert_msg(strstr(FAULT_MESSAGE(&fault), words), "no \"%s\" in: %s", words, FAULT_MESSAGE(&fault));
}

static const struct {
	const char *reason, *script, *output;
} scripts[] = {
	{ "it has a name, a home and a place", "id -u; id -gn; echo ~workfs $HOME; pwd",
	  "1000\nworkfs\n/srv/volume/demo/.home /srv/volume/demo/.home\n/srv/volume/demo\n" },
	{ "it has no privilege", "grep -cE '^(Cap...:.0{16}|NoNewPrivs:.1)$' /proc/self/status", "6\n" },
	{ "signals are as new", "grep -cE '^Sig(Blk|Ign):.0{16}$' /proc/self/status", "2\n" },
	{ "limits are conventional", "umask; ulimit -Sn; ulimit -Hc", "0022\n1024\n0\n" },
	{ "only three descriptors", "ls /proc/$$/fd; :", "0\n1\n2\n" },
	{ "its own session, no terminal", "cut -d' ' -f1,6,7 /proc/$$/stat; :", "3 3 0\n" },
	{ "the pipes reopen", "cat /dev/stdin && echo a >/dev/stderr && echo b >/dev/fd/1", "b\n" },
	{ "only these mounts are writable", "awk '$4 ~ /^rw/ {print $2}' /proc/mounts | sort",
	  "/dev/pts\n/dev/shm\n/proc\n/run\n/srv/volume\n/tmp\n" },
	{ "the host's secrets are absent",
	  "ls -d /etc/{shadow,ssh/*key*,ssl/private} /root /run/*.pid /sys/class /var/log", "" },
	{ "the kernel's knobs are closed", "find /proc/sys/{kernel/core*,vm} /proc/sysrq-trigger -writable",
	  "" },
	{ "/tmp is scratch", "echo a >/tmp/f; cat .scratch/f", "a\n" },
	{ "the environment is clean", "echo $LEAK $ADDED $TERM $WORKFS_CONTEXT ${PATH%%:/usr/local*}",
	  "a=b vt100 demo /srv/volume/demo/.venv/bin:/srv/volume/demo/.home/.local/bin:"
	  "/srv/volume/demo/.home/.cargo/bin:/srv/volume/demo/.home/go/bin:/opt/bin\n" },
	{ "/var/tmp is in HOME", "echo a >/var/tmp/f; ls -A /tmp; cat ~/.var-tmp/f", "a\n" },
	{ "/run is its own", "echo a >/var/run/f; echo b >/var/lock/f; cat /run/f /run/lock/f", "a\nb\n" },
	{ "it can count processors", "test -s /sys/devices/system/cpu/online && echo yes", "yes\n" },
	{ "it is at the top of its cgroups", "grep -vc ':/$' /proc/self/cgroup", "0\n" },
	{ "loopback works, and is all",
	  "grep -c : /proc/net/dev; (: </dev/tcp/localhost/9) 2>&1 | grep -cm1 refused", "1\n1\n" },
	{ "terminals can be made", "script -qc tty /dev/null", "/dev/pts/0\r\n" },
	{ "process 1 is closed to it", "ls /proc/1/fd || cat /proc/1/environ || echo closed", "closed\n" },
	{ "process 1 ignores its signals", "for s in {1..64}; do kill -$s 1; done; kill -9 -1; echo on",
	  "on\n" },
	{ "a script may start with a dash", "-x 2>/dev/null; echo $? $0", "127 bash\n" },
};

/* Each row runs under the daemon's own user and under an ordinary one, from an untidy process. */
START_TEST(script_sees)
{
	struct rlimit files;
	sigset_t all;

	set_up();
	if (_i % 2)
		become_ordinary();
	sigfillset(&all);
	sigdelset(&all, SIGALRM);
	sigprocmask(SIG_BLOCK, &all, NULL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_IGN);
	umask(077);
	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	ck_assert(dup2(STDERR_FILENO, 77) == 77 && !setenv("LEAK", "yes", 1) && !close(STDIN_FILENO));
	spec.env = LIST("ADDED=a=b", "TERM=vt100");
	spec.bin = LIST("/opt/bin");
	expect_output(scripts[_i / 2].script, scripts[_i / 2].output);
}
END_TEST

static const struct {
	const char *reason;
	char *path;
	const char *refusal;
} supplied[] = {
	{ "its folders are made", "/etc/tool/a/config", NULL },
	{ "it covers a file of the host's", "/usr/bin/yes", NULL },
	{ "a shown folder is read-only", "/usr/bin/nothing", "grant the file at another path" },
	{ "it can't replace a folder", "/etc", "grant the file at another path" },
	{ "the view would cover it", "/srv/volume/demo/a", "a job has its own /srv/volume" },
	{ "so would scratch", "//tmp/a", "a job has its own /tmp" },
	{ "a path must be plain", "/etc/../a", "without \"..\"" },
};

START_TEST(file_is_supplied_or_refused)
{
	char script[256];

	set_up();
	spec.files = LIST("/etc/empty", "", supplied[_i].path, "text\n");
	snprintf(script, sizeof(script), "echo more >>%1$s; cat /etc/empty /.supplied %1$s",
		 supplied[_i].path);
	if (supplied[_i].refusal)
		expect_refusal(supplied[_i].refusal);
	else
		expect_output(script, "text\n");
}
END_TEST

static const struct {
	const char *reason;
	char *argv[4];
	int exit_code, signal;
	const char *output, *error;
} programs[] = {
	{ "arguments stay as they are", { "echo", "", "$a *" }, 0, 0, " $a *\n", "" },
	{ "the status is passed on", { "sh", "-c", "exit 7" }, 7, 0, "", "" },
	{ "so is a signal", { "sh", "-c", "kill -9 $$" }, 137, 9, "", "" },
	{ "not in PATH", { "nothing" }, 127, 0, "", "nothing: command not found" },
	{ "no such path", { "./nothing" }, 127, 0, "", "No such file" },
	{ "not executable", { "plain" }, 126, 0, "", "Permission denied" },
	{ "a folder", { "/usr" }, 126, 0, "", "Permission denied" },
	{ ".venv comes first, and needs no #!", { "bash", "x" }, 0, 0, "venv x\n", "" },
};

START_TEST(program_runs)
{
	struct sandbox *sandbox;

	set_up();
	sandbox = start(NULL, NULL);
	expect_output("mkdir -p .venv/bin; cd .venv/bin; : >plain; echo 'echo venv $1' >bash; chmod +x bash",
		      "");
	ASSERT_OK(sandbox_run(sandbox, &(struct sandbox_command){ NONCE, NULL, .argv = programs[_i].argv },
			      &fault),
		  &fault);
	finish(sandbox);
	ck_assert_int_eq(exited.exit_code, programs[_i].exit_code);
	ck_assert_int_eq(exited.signal, programs[_i].signal);
	ck_assert_str_eq(out, programs[_i].output);
	ck_assert_ptr_nonnull(strstr(err, programs[_i].error));
	expect_output("echo system", "system\n");
}
END_TEST

START_TEST(longest_script_runs)
{
	static const char tail[] = "\necho $0 $# '\\\001\303'; ls /proc/$$/fd; exit 5 #\303";
	static char script[SANDBOX_COMMAND_MAX + 2];
	struct sandbox *sandbox;

	set_up();
	memset(script, '#', sizeof(script));
	memcpy(script + sizeof(script) - sizeof(tail), tail, sizeof(tail));
	expect_output(script + 1, "bash 0 \\\001\303\n0\n1\n2\n");
	ck_assert_int_eq(exited.exit_code, 5);
	sandbox = start(NULL, NULL);
	ck_assert_int_eq(sandbox_run(sandbox, &(struct sandbox_command){ NONCE, .script = script }, &fault),
			 -E2BIG);
	sandbox_stop(sandbox);
	expect_gone(sandbox);
}
END_TEST

START_TEST(stragglers_drain_or_die)
{
	set_up();
	expect_output("sleep 600 & setsid sleep 600 & echo started", "started\n");
	ck_assert_int_eq(done.stragglers, 2);
	ck_assert_int_gt(done.max_rss_bytes, 512 * 1024);
	spec.grace_ms = FOREVER_MS;
	expect_output("(while kill -0 $$; do :; done; echo late) &", "late\n");
	ck_assert_int_eq(done.stragglers, 0);
	ck_assert_int_gt(done.user_cpu_us + done.system_cpu_us, 0);
}
END_TEST

static const struct {
	const char *reason, *script;
	int grace_ms, exit_code;
} stops[] = {
	{ "SIGTERM is enough", "sleep 600 & echo; wait", FOREVER_MS, 143 },
	{ "it may clean up", "trap 'exit 3' TERM; echo; while :; do :; done", FOREVER_MS, 3 },
	{ "a stopped job is woken", "(kill -STOP $$; echo) & sleep 600", FOREVER_MS, 143 },
	{ "SIGKILL follows", "trap '' TERM; sleep 600 & echo; wait", 50, 137 },
};

START_TEST(stop_reports)
{
	struct sandbox *sandbox;

	set_up();
	spec.grace_ms = stops[_i].grace_ms;
	sandbox = start(stops[_i].script, NULL);
	await(sandbox->stdout_fd);
	sandbox_stop(sandbox);
	sandbox_stop(sandbox);
	finish(sandbox);
	ck_assert_int_eq(exited.exit_code, stops[_i].exit_code);
	ck_assert_int_eq(done.stragglers, 0);
}
END_TEST

START_TEST(pipes_are_the_jobs_alone)
{
	struct sandbox *sandbox;

	set_up();
	sandbox = start("exec >&-; sleep 600", NULL);
	await(sandbox->stdout_fd);
	ck_assert_int_eq(read(sandbox->stdout_fd, out, 1), 0);
	sandbox_kill(sandbox);
	expect_gone(sandbox);
}
END_TEST

/* The daemon dies while the sandbox is built (0), is ready (1) or runs (2). */
START_TEST(job_dies_with_daemon)
{
	set_up();
	ck_assert_int_eq(prctl(PR_SET_CHILD_SUBREAPER, 1L), 0);
	if (fork() == 0) {
		struct sandbox *sandbox;

		if (_i == 0)
			ASSERT_OK(start_alone(&sandbox), &fault);
		else
			sandbox = start(_i == 2 ? "echo; sleep 600" : NULL, NULL);
		if (_i == 2)
			await(sandbox->stdout_fd);
		raise(SIGKILL);
	}
	ck_assert(wait(NULL) > 0 && wait(NULL) > 0);
	ck_assert_int_eq(wait(NULL), -1);
}
END_TEST

static const struct {
	const char *reason, *host, *volume;
	char *path, *hidden;
	const char *script, *expected; /* without a script, words of the refusal */
} layouts[] = {
	{ "volume in a home", ":", "/home/a b/v/", NULL, NULL, "pwd", "/home/a b/v/demo\n" },
	{ "volume in shm", ":", "/dev/shm/v", NULL, NULL, "pwd", "/dev/shm/v/demo\n" },
	{ "volume in /tmp", "mkdir -p view/demo/.scratch/a/v", "/tmp/a/v", NULL, NULL, "pwd",
	  "/tmp/a/v/demo\n" },
	{ "volume in /var/tmp", ":", "/var/tmp/a/v", NULL, NULL,
	  "touch /var/tmp/f /var/tmp/a/f; ls /var/tmp /var/tmp/a", "/var/tmp:\na\nf\n\n/var/tmp/a:\nv\n" },
	{ "volume in /run", ":", "/run/v", NULL, NULL, "touch f /run/f && pwd", "/run/v/demo\n" },
	{ "volume is /run", ":", "/run", NULL, NULL, "touch f && pwd", "/run/demo\n" },
	{ "volume is /var", ":", "/var", NULL, NULL, "touch f && pwd", "/var/demo\n" },
	{ "volume in /etc", ":", "/etc/fonts/v", NULL, NULL, "touch f && pwd; id -un",
	  "/etc/fonts/v/demo\nworkfs\n" },
	{ "path in /run", "mount -t tmpfs x /run; echo a >/run/f", "/v", "/run/f", NULL,
	  "echo b >/run/f; echo c >/run/g; cat /run/[fg]", "a\nc\n" },
	{ "folder in /run", "mount -t tmpfs x /run; mkdir /run/d; mkfifo -m666 /run/d/p", "/v", "/run/d",
	  NULL, "touch /run/g || ls /run/d", "p\n" },
	{ "all of /run", "mount -t tmpfs x /run; echo a >/run/f", "/v", "/run", NULL, "touch /run/g; ls /run",
	  "f\n" },
	{ "path in /etc", ":", "/v", "/etc/shadow", NULL, "ls /etc/shadow /etc/os-release",
	  "/etc/os-release\n/etc/shadow\n" },
	{ "hidden file in /etc", ":", "/v", NULL, "/etc/debian_version", "cat /etc/debian_version", "" },
	{ "a link on the way", "ln -s /usr view/demo/.scratch/a", "/tmp/a/lib", NULL, NULL, NULL,
	  "symbolic links" },
	{ "scratch is a link", "cd view/demo; rmdir .scratch; ln -s .home .scratch", "/v", NULL, NULL, NULL,
	  "real folder" },
	{ "volume in a shown path", "mkdir -p /opt/v/other", "/opt/v", "/opt", NULL, "ls /opt/v", "demo\n" },
	{ "volume by another name", "mkdir -p /opt/t/v/other; ln -s t/v /opt/l", "/opt/l", "/opt/t", NULL,
	  "ls -A /opt/t/v /opt/l", "/opt/l:\ndemo\n\n/opt/t/v:\n" },
	{ "hidden folder", "mkdir -p /opt/t/run/x; ln -s t /opt/l", "/v", "/opt/l", "/opt/t/run",
	  "touch /opt/l/run/y; find /opt/l/", "/opt/l/\n/opt/l/run\n" },
	{ "hidden file", "echo a >/opt/key", "/v", "/opt", "/opt/key", "cat /opt/key", "" },
	{ "volume in a hidden folder", "mkdir -p /opt/c/v /opt/c/x", "/opt/c/v", "/opt", "/opt/c",
	  "ls /opt/c", "v\n" },
	{ "behind root's folder", "mkdir -m700 /opt/r; echo a >/opt/r/f", "/v", "/opt/r/f", NULL,
	  "cat /opt/r/f", "a\n" },
	{ "root's files", "echo a >/opt/f; chmod 660 /opt/f", "/v", "/opt", NULL, "cat /opt/f; id -G",
	  "1000\n" },
	{ "mounts beneath are read-only", "mkdir /opt/m; mount -t tmpfs x /opt/m", "/v", "/opt", NULL,
	  "touch /opt/m/f 2>&1 | grep -c Read-only", "1\n" },
	{ "missing path", ":", "/v", "/opt/none", NULL, NULL, "\"/opt/none\": No such file" },
	{ "path in /tmp", "ln -s /tmp /opt/l", "/v", "/opt/l", NULL, NULL, "its own /tmp" },
	{ "path in the volume", "mkdir -p /opt/v/other; ln -s v/other /opt/l", "/opt/v", "/opt/l", NULL, NULL,
	  "must not see" },
	{ "all of the host", ":", "/v", "/.", NULL, NULL, "name the parts" },
	{ "dots", ":", "/v", "/opt/..", NULL, NULL, "absolute path" },
	{ "volume is /tmp", ":", "/tmp", NULL, NULL, NULL, "would cover /tmp" },
	{ "volume is /usr", ":", "/usr", NULL, NULL, NULL, "would cover /usr" },
	{ "volume in /proc", ":", "/proc/v", NULL, NULL, NULL, "--volume" },
	{ "colon in the volume", ":", "/a:b", NULL, NULL, NULL, "colon" },
	{ "masked /proc", "mount --bind /dev/null /proc/uptime", "/v", NULL, NULL, NULL,
	  "procMount: Unmasked" },
};

START_TEST(layout_is_shown_or_refused)
{
	if (skip_without_root())
		return;
	set_up();
	host_run(layouts[_i].host);
	ck_assert_int_eq(setgroups(2, (gid_t[]){ 0, 4 }), 0);
	spec.volume_path = layouts[_i].volume;
	spec.paths = LIST(layouts[_i].path);
	spec.hidden = LIST(layouts[_i].hidden);
	if (layouts[_i].script)
		expect_output(layouts[_i].script, layouts[_i].expected);
	else
		expect_refusal(layouts[_i].expected);
}
END_TEST

static const struct {
	int call, error;
} filtered[] = {
	{ SYS_clone, EPERM },       { SYS_unshare, EPERM },    { SYS_mount, EACCES },
	{ SYS_pivot_root, EACCES }, { SYS_open_tree, ENOSYS }, { SYS_mount_setattr, ENOSYS },
	{ SYS_move_mount, EPERM },  { SYS_fsopen, EPERM },     { SYS_umount2, EPERM },
};

START_TEST(seccomp_is_named)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, filtered[_i].call, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | filtered[_i].error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	int status;

	set_up();
	/* In a child, since the leak checker needs clone at exit. */
	if (fork() == 0) {
		ck_assert_int_eq(prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L), 0);
		ck_assert(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
				 &(struct sock_fprog){ COUNT_OF(code), code }));
		expect_refusal("seccomp");
		_exit(0);
	}
	ck_assert(wait(&status) > 0 && status == 0);
}
END_TEST

/* The limit is lowered in a user namespace of the test's own. */
static void forbid_namespaces(const char *limit)
{
	char users[32], groups[32];

	set_up();
	become_ordinary();
	snprintf(users, sizeof(users), "%u %u 1", spec.uid, spec.uid);
	snprintf(groups, sizeof(groups), "%u %u 1", spec.gid, spec.gid);
	ck_assert_int_eq(unshare(CLONE_NEWUSER), 0);
	unit_write_file("/proc/self/setgroups", "deny");
	unit_write_file("/proc/self/uid_map", users);
	unit_write_file("/proc/self/gid_map", groups);
	unit_write_file(limit, "0");
}

START_TEST(namespace_limit_is_named)
{
	forbid_namespaces(_i ? "/proc/sys/user/max_user_namespaces" : "/proc/sys/user/max_net_namespaces");
	expect_refusal("user.max_user_namespaces");
}
END_TEST

START_TEST(a_job_does_without_a_cgroup_namespace)
{
	forbid_namespaces("/proc/sys/user/max_cgroup_namespaces");
	expect_output("ls /sys/fs/cgroup; echo ran", "ran\n");
}
END_TEST

/* A pipe stands for the cgroup's file. */
static struct sandbox *start_with_cgroup(int cgroup_fd)
{
	struct limit_entry entry = { .cgroup_fds = { cgroup_fd }, .cgroup_count = 1, .cpu_seconds = 77 };
	struct sandbox *sandbox;

	set_up();
	spec.limits = &entry;
	ASSERT_OK(start_alone(&sandbox), &fault);
	spec.limits = NULL;
	expect(sandbox, SANDBOX_READY);
	return sandbox;
}

START_TEST(limits_are_entered_before_the_command_comes)
{
	struct sandbox_command command = { .nonce = NONCE, .script = "ulimit -t; env pwd -P; echo $$" };
	struct sandbox *sandbox;
	char written[8] = "";
	int procs[2];

	ck_assert_int_eq(pipe2(procs, O_CLOEXEC), 0);
	sandbox = start_with_cgroup(procs[1]);
	/* The first to join only makes the cgroup namespace. */
	ck_assert_int_eq(read(procs[0], written, 1), 1);
	await(procs[0]);
	host_run("mv view/demo view/old && mkdir view/demo");
	ASSERT_OK(sandbox_run(sandbox, &command, &fault), &fault);
	finish(sandbox);
	ck_assert_str_eq(out, "77\n/srv/volume/demo\n3\n");
	ck_assert_int_eq(read(procs[0], written, sizeof(written) - 1), 1);
	ck_assert_str_eq(written, "0");
}
END_TEST

START_TEST(nothing_runs_outside_its_limits)
{
	struct sandbox_command command = { .nonce = NONCE, .script = "echo >ran" };
	struct sandbox *sandbox = start_with_cgroup(open("/dev/full", O_WRONLY | O_CLOEXEC));

	ASSERT_OK(sandbox_run(sandbox, &command, &fault), &fault);
	fault = expect(sandbox, SANDBOX_FAILED).fault;
	expect_gone(sandbox);
	ck_assert_ptr_nonnull(strstr(FAULT_MESSAGE(&fault), "put it under its limits: No space"));
	ck_assert_int_eq(access("view/demo/ran", F_OK), -1);
}
END_TEST

START_TEST(bad_spec_is_refused)
{
	set_up();
	spec.env = LIST("NAME");
	expect_refusal("NAME=value");
	spec.bin = LIST("bin");
	expect_refusal("can't be in PATH");
	spec.view_mount = "none";
	expect_refusal("open the view");
	spec.init_program = "/etc/passwd";
	expect_refusal("execute: Permission denied");
	spec.uid = 0;
	expect_refusal("never run as root");
}
END_TEST

START_TEST(strings_keep_their_order)
{
	struct order_strings strings = { 0 };
	uint64_t writer = _i, reader = _i;
	char **lists[2], **next[2], text[3000];

	for (int i = 0; i < 100; i++) {
		unsigned size = unit_random(&writer, sizeof(text));

		memset(text, TAG_ENV, size);
		text[size] = 0;
		ck_assert_int_eq(order_strings_add(&strings, size % 2 ? TAG_ENV : TAG_BIN, text), 0);
	}
	next[0] = lists[0] = order_strings_list(&strings, TAG_BIN);
	next[1] = lists[1] = order_strings_list(&strings, TAG_ENV);
	for (int i = 0; i < 100; i++) {
		unsigned size = unit_random(&reader, sizeof(text));

		ck_assert_uint_eq(strlen(*next[size % 2]++), size);
	}
	ck_assert(!*next[0] && !*next[1]);
	free(lists[0]);
	free(lists[1]);
	free(strings.data);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, script_sees, 0, 2 * COUNT_OF(scripts));
	tcase_add_loop_test(tests, program_runs, 0, COUNT_OF(programs));
	tcase_add_loop_test(tests, file_is_supplied_or_refused, 0, COUNT_OF(supplied));
	tcase_add_test(tests, longest_script_runs);
	tcase_add_test(tests, stragglers_drain_or_die);
	tcase_add_loop_test(tests, stop_reports, 0, COUNT_OF(stops));
	tcase_add_test(tests, pipes_are_the_jobs_alone);
	tcase_add_loop_test(tests, job_dies_with_daemon, 0, 3);
	tcase_add_loop_test(tests, layout_is_shown_or_refused, 0, COUNT_OF(layouts));
	tcase_add_loop_test(tests, seccomp_is_named, 0, COUNT_OF(filtered));
	tcase_add_loop_test(tests, namespace_limit_is_named, 0, 2);
	tcase_add_test(tests, a_job_does_without_a_cgroup_namespace);
	tcase_add_test(tests, limits_are_entered_before_the_command_comes);
	tcase_add_test(tests, nothing_runs_outside_its_limits);
	tcase_add_test(tests, bad_spec_is_refused);
	tcase_add_loop_test(tests, strings_keep_their_order, 0, 4);
}
