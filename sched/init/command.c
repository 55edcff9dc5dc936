#include "sched/init/command.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/path.h"
#include "sched/sandbox/job-user.h"
#include "worktree/layout.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define NPM_SETTINGS_MAX (1 << 20)

static char *const fixed_environment[] = {
	"TMPDIR=/tmp",
	"USER=" JOB_USER_NAME,
	"LOGNAME=" JOB_USER_NAME,
	"SHELL=" JOB_USER_SHELL,
	"LANG=C.UTF-8",
	/* The system's folders are read-only, so the pip that Debian guards can only install into HOME. */
	"PIP_BREAK_SYSTEM_PACKAGES=1",
};

static char *const unwatched_environment[] = {
	"TERM=dumb", "PAGER=cat", "EDITOR=true", "GIT_PAGER=cat", "GIT_EDITOR=true", "GIT_TERMINAL_PROMPT=0",
};

/* Within the context: where pip, pip --user and npm -g, cargo, and go put the programs that they install. */
static const char *const install_folders[] = { ".venv/bin", ".home/.local/bin", ".home/.cargo/bin",
					       ".home/go/bin" };

static char *make_search_path(const struct init_settings *settings)
{
	char *path = NULL;
	size_t size;
	FILE *stream = open_memstream(&path, &size);

	if (!stream)
		return NULL;
	for (size_t i = 0; i < COUNT_OF(install_folders); i++)
		fprintf(stream, "%s/%s:", settings->context_path, install_folders[i]);
	for (char **folder = settings->bin; *folder; folder++)
		fprintf(stream, "%s:", *folder);
	fputs(SYSTEM_PATH, stream);
	return fclose(stream) == 0 ? path : NULL;
}

/* Those beside the machine's node, or else where Debian's npm has them. */
static char *find_npm_settings(const char *volume_path)
{
	char path[PATH_MAX + 16], node[PATH_MAX];

	for (const char *rest = getenv("PATH"); path_search_next(&rest, "node", path);) {
		/* The view is not asked before the job starts. */
		if (path[0] != '/' || path_beneath(path, volume_path) || path_beneath(path, "/tmp") ||
		    access(path, X_OK) < 0 || !realpath(path, node))
			continue;
		*strrchr(node, '/') = 0;
		snprintf(path, sizeof(path), "%s/../etc/npmrc", node);
		if (access(path, F_OK) == 0)
			return strdup(path);
		break;
	}
	return strdup("/etc/npmrc");
}

/*
 * The prefix is one of npm's global settings, since a variable would override ~/.npmrc. npm reads only one
 * such file, so the machine's are copied into it, as the job may read them.
 */
static int write_npm_settings(const struct init_settings *settings)
{
	/* sandbox.paths can make /run read-only. */
	const char *path = access("/run", W_OK) == 0 ? "/run/.npmrc" : "/dev/shm/.npmrc";
	AUTO(close) int machine_fd = open(settings->npm_settings, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	AUTO(close) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
	AUTO(free) char *text = NULL;
	size_t size;

	if (fd < 0)
		return -errno;
	if (machine_fd >= 0)
		io_read_all(machine_fd, NPM_SETTINGS_MAX, &text, &size);
	if (dprintf(fd, "%s\nprefix=${HOME}/.local\n", text ?: "") < 0)
		return -errno;
	return errno_result(setenv("npm_config_globalconfig", path, 0));
}

int command_set_environment(struct init_settings *settings, struct fault *fault)
{
	AUTO(free) char *path = make_search_path(settings);
	AUTO(free) char *home = path_join(settings->context_path, ".home");
	char email[256], git_config[PATH_MAX];
	bool failed = !path || !home || setenv("PATH", path, 1) || setenv("HOME", home, 1) ||
		      setenv("PWD", settings->context_path, 1) ||
		      setenv("WORKFS_CONTEXT", settings->context_id, 1);

	/* With the name in /etc/passwd, this is git's last resort, so any configured identity wins. */
	snprintf(email, sizeof(email), "%s@workfs.invalid", settings->context_id);
	failed |= setenv("EMAIL", email, 1) != 0;
	snprintf(git_config, sizeof(git_config), "%.*s" JOBS_GIT_CONFIG,
		 (int)(basename(settings->context_path) - settings->context_path), settings->context_path);
	failed |= setenv("GIT_CONFIG_SYSTEM", git_config, 1) != 0;
	for (char **folder = settings->bin; *folder; folder++)
		if (**folder != '/' || strchr(*folder, ':'))
			return fault_say(fault, -EINVAL,
					 "\"%s\" can't be in PATH: it must be absolute, with no colon",
					 *folder);
	for (size_t i = 0; i < COUNT_OF(fixed_environment); i++)
		failed |= putenv(fixed_environment[i]) != 0;
	for (size_t i = 0; i < COUNT_OF(unwatched_environment); i++)
		failed |= putenv(unwatched_environment[i]) != 0;
	for (char **entry = settings->env; *entry; entry++) {
		if (**entry == '=' || !strchr(*entry, '='))
			return fault_say(fault, -EINVAL, "\"%s\" is not of the form NAME=value", *entry);
		failed |= putenv(*entry) != 0;
	}
	settings->npm_settings = find_npm_settings(settings->volume_path);
	return failed || !settings->npm_settings ? fault_set(fault, -ENOMEM, "set the environment") : 0;
}

int command_expect_terminal(struct fault *fault)
{
	for (size_t i = 0; i < COUNT_OF(unwatched_environment); i++) {
		const char *entry = unwatched_environment[i], *value = strchr(entry, '=') + 1;
		char name[32];

		snprintf(name, sizeof(name), "%.*s", (int)(value - entry - 1), entry);
		if (getenv(name) == value)
			unsetenv(name);
	}
	if (setenv("TERM", "xterm-256color", 0) < 0 || setenv("PS1", "$WORKFS_CONTEXT:\\W\\$ ", 0) < 0)
		return fault_set(fault, -ENOMEM, "set the environment");
	return 0;
}

static int start_script(struct spawner *spawner, const struct order_strings *strings, char *script)
{
	int pid = spawner_start(spawner, JOB_USER_SHELL, (char *[]){ "bash", "-c", "--", script, NULL }, -1,
				-1);

	/* gVisor calls a long argument a long name. */
	if (pid != -E2BIG && pid != -ENAMETOOLONG)
		return pid;
	if (lseek(strings->fd, script - strings->data, SEEK_SET) < 0)
		return -errno;
	return spawner_start(spawner, JOB_USER_SHELL, (char *[]){ "bash", "-c", LONG_SCRIPT_LOADER, NULL },
			     strings->fd, LONG_SCRIPT_FD);
}

/* As a shell searches: the first executable file, or else the first file. NULL if there is none. */
static char *find_program(char *name)
{
	char candidate[PATH_MAX], *fallback = NULL;

	if (strchr(name, '/'))
		return name;
	for (const char *rest = getenv("PATH"); path_search_next(&rest, name, candidate);) {
		struct stat status;

		if (stat(candidate, &status) < 0 || S_ISDIR(status.st_mode))
			continue;
		if (access(candidate, X_OK) == 0)
			return strdup(candidate);
		fallback = fallback ?: strdup(candidate);
	}
	return fallback;
}

/* Bash knows what to do with a file that the kernel won't execute: run it if it is text, or else refuse. */
static int start_through_shell(struct spawner *spawner, char *program, char **argv)
{
	char *const head[] = { "bash", "-c", "exec -- \"$0\" \"$@\"", program };
	size_t count = 0;
	char **whole;

	while (argv[count])
		count++;
	whole = calloc(COUNT_OF(head) + count, sizeof(*whole));
	if (!whole)
		return -ENOMEM;
	memcpy(whole, head, sizeof(head));
	memcpy(whole + COUNT_OF(head), argv + 1, count * sizeof(*whole));
	return spawner_start(spawner, JOB_USER_SHELL, whole, -1, -1);
}

static int start_program(struct spawner *spawner, char **argv, struct outcome *ret, struct fault *fault)
{
	char *program = find_program(argv[0]);
	int pid = program ? spawner_start(spawner, program, argv, -1, -1) : -ENOENT;

	if (pid == -ENOEXEC)
		pid = start_through_shell(spawner, program, argv);
	if (pid == -EAGAIN || pid == -ENOMEM)
		return fault_set(fault, pid, "create a process");
	if (pid < 0)
		dprintf(STDERR_FILENO, "workfs: %.1024s: %s\n", argv[0],
			program ? strerror(-pid) : "command not found");
	*ret = (struct outcome){ .pid = pid < 0 ? 0 : pid, .exit_code = pid == -ENOENT ? 127 : 126 };
	return 0;
}

int command_start(const struct init_settings *settings, const struct order_strings *strings,
		  struct spawner *spawner, struct outcome *ret, struct fault *fault)
{
	char *script = order_strings_find(strings, TAG_SCRIPT);
	int result = write_npm_settings(settings);
	char **argv;

	if (result < 0)
		return fault_set(fault, result, "write npm's settings");
	if (chdir(settings->context_path) < 0)
		return fault_set(fault, -errno, "enter \"%s\"", settings->context_path);
	if (script) {
		int pid = start_script(spawner, strings, script);

		if (pid < 0)
			return fault_set(fault, pid, "execute " JOB_USER_SHELL);
		*ret = (struct outcome){ .pid = pid };
		return 0;
	}
	argv = order_strings_list(strings, TAG_ARGUMENT);
	if (!argv || !argv[0])
		return fault_set(fault, argv ? -EPROTO : -ENOMEM, "read the arguments");
	return start_program(spawner, argv, ret, fault);
}
