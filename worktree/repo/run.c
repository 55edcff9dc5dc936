#include "worktree/repo/run.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/path.h"
#include "base/program.h"
#include "worktree/common/refs.h"
#include "worktree/common/scrub.h"
#include "worktree/repo/guard.h"

#define WORDS_MAX 24
#define LINE_SIZE_MAX 65536
#define SAID_MAX 600

void variables_put(struct variables *variables, const char *format, ...)
{
	char *text = NULL;
	va_list args;
	int size;

	va_start(args, format);
	size = vasprintf(&text, format, args);
	va_end(args);
	if (size < 0 || buffer_append(&variables->text, text, size + 1) < 0)
		variables->has_failed = true;
	if (size >= 0)
		free(text);
}

void variables_set(struct variables *variables, const char *value, const char *format, ...)
{
	char *name = NULL;
	va_list args;
	int size;

	va_start(args, format);
	size = vasprintf(&name, format, args);
	va_end(args);
	if (size < 0) {
		variables->has_failed = true;
		return;
	}
	variables_put(variables, "GIT_CONFIG_KEY_%d=%s", variables->setting_count, name);
	variables_put(variables, "GIT_CONFIG_VALUE_%d=%s", variables->setting_count++, value);
	free(name);
}

void auto_variables_clear(struct variables *variables)
{
	buffer_clear(&variables->text);
	free(variables->secret);
	*variables = (struct variables){ 0 };
}

int lines_add(struct buffer *lines, const char *text, struct fault *fault)
{
	if (buffer_append(lines, text, strlen(text)) < 0 || buffer_append(lines, "\n", 1) < 0)
		return fault_set(fault, -ENOMEM, "prepare git's input");
	return 0;
}

int runner_begin(struct runner *runner, const struct git_call *call, const struct repo_edit *edit,
		 struct fault *fault)
{
	AUTO(close) int git_fd = path_open_command("git"), lfs_fd = path_open_command("git-lfs");
	int r;

	*runner = (struct runner){ .call = call, .has_lfs = lfs_fd >= 0, .warnings = json_array() };
	if (git_fd < 0) {
		fault_say(fault, -ENOEXEC, "the daemon has no git in its PATH");
		return fault_remedy(fault, "install git");
	}
	if (snprintf(runner->scratch, PATH_MAX, "%s/.workfs/" BASE_STATE_DIR "/%s", call->volume->path,
		     edit->draft_name) >= PATH_MAX - NAME_MAX)
		return fault_set(fault, -ENAMETOOLONG, "make its draft");
	if (mkdirat(edit->dir_fd, edit->draft_name, 0700) < 0)
		return fault_set(fault, -errno, "make its draft");
	r = guard_start(&runner->guard_fd, &runner->alive_fd);
	if (r < 0)
		return fault_set(fault, r, "prepare to run git");
	runner->guard = r;
	return 0;
}

void auto_runner_end(struct runner *runner)
{
	json_decref(runner->warnings);
	if (runner->guard == 0)
		return;
	kill(runner->guard, SIGKILL);
	waitpid(runner->guard, NULL, 0);
	close(runner->guard_fd);
	close(runner->alive_fd);
}

const char *runner_name(struct runner *runner, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%.*s/%u", PATH_MAX - NAME_MAX, runner->scratch, runner->name_count++);
	return path;
}

void runner_warn(struct runner *runner, const struct fault *fault)
{
	size_t count = json_array_size(runner->warnings);

	if (count <= WARNINGS_MAX)
		json_array_append_new(runner->warnings,
				      jsonx_string(count < WARNINGS_MAX ? FAULT_MESSAGE(fault)
									: "further warnings are not shown"));
}

/* Git's other variables could point it at another repository, or have it log a secret. */
static bool is_inherited(const char *entry)
{
	static const char *const kept[] = {
		"GIT_SSH*",        "GIT_SSL_*",           "GIT_PROXY_*",         "GIT_HTTP_*",
		"GIT_EXEC_PATH=*", "GIT_CONFIG_GLOBAL=*", "GIT_CONFIG_SYSTEM=*", "GIT_CONFIG_NOSYSTEM=*"
	};

	for (size_t i = 0; i < COUNT_OF(kept); i++)
		if (fnmatch(kept[i], entry, 0) == 0)
			return true;
	return !text_after(entry, "GIT_");
}

static void put_settings(const struct runner *runner, struct variables *all)
{
	static const char *const settings[][2] = {
		{ "core.fsmonitor", "false" },         { "core.hooksPath", "/dev/null" },
		{ "core.quotePath", "false" },         { "fetch.unpackLimit", "1" },
		{ "fetch.writeCommitGraph", "false" }, { "gc.auto", "0" },
		{ "lfs.ssh.automultiplex", "false" },  { "lfs.storage", "lfs" },
		{ "maintenance.auto", "false" },       { "safe.directory", "*" },
		{ "submodule.recurse", "false" },
	};

	for (size_t i = 0; i < COUNT_OF(settings); i++)
		variables_set(all, settings[i][1], "%s", settings[i][0]);
	variables_set(all, runner->has_lfs ? "git-lfs filter-process" : "", "filter.lfs.process");
	variables_set(all, runner->has_lfs ? "true" : "false", "filter.lfs.required");
}

static void put_variables(const struct runner *runner, const struct command *command, struct variables *all)
{
	static const char *const fixed[] = { "LC_ALL=C",
					     "GIT_TERMINAL_PROMPT=0",
					     "GIT_ASKPASS=",
					     "SSH_ASKPASS_REQUIRE=never",
					     "GCM_INTERACTIVE=never",
					     "GIT_LFS_FORCE_PROGRESS=1" };
	static const char *const offline[] = { "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1",
					       "GIT_ALLOW_PROTOCOL=none", "GIT_NO_LAZY_FETCH=1" };

	for (size_t i = 0; i < COUNT_OF(fixed); i++)
		variables_put(all, "%s", fixed[i]);
	for (size_t i = 0; i < COUNT_OF(offline) && !command->reads_user_config; i++)
		variables_put(all, "%s", offline[i]);
	variables_put(all, "TMPDIR=%s", runner->scratch);
	/* Always named, so that git looks for no repository in the folders above. */
	variables_put(all, "GIT_DIR=%s", command->git_dir ?: runner->scratch);
	if (command->git_dir)
		variables_put(all, "GIT_WORK_TREE=%s", command->work_tree ?: runner->scratch);
	put_settings(runner, all);
	variables_put(all, "GIT_CONFIG_COUNT=%d", all->setting_count);
}

/* The first entry of a name wins. */
static int list_variable(struct buffer *list, const char *entry)
{
	size_t size = strcspn(entry, "=") + 1;

	for (size_t at = 0; at < buffer_size(list); at += sizeof(entry))
		if (strncmp(*(char **)(void *)(list->data + at), entry, size) == 0)
			return 0;
	return buffer_append(list, (const void *)&entry, sizeof(entry));
}

static int start(const struct runner *runner, const struct command *command, char *const argv[],
		 const struct program_fd fds[3], pid_t *ret)
{
	const struct variables *given = command->variables ?: &(struct variables){ 0 };
	AUTO(variables_clear) struct variables own = { .setting_count = given->setting_count };
	AUTO(buffer_clear) struct buffer list = { 0 };
	int r = 0;

	put_variables(runner, command, &own);
	TEXTS_EACH (entry, &given->text)
		r = r ?: list_variable(&list, entry);
	TEXTS_EACH (entry, &own.text)
		r = r ?: list_variable(&list, entry);
	for (char **entry = environ; *entry && r == 0; entry++)
		r = is_inherited(*entry) ? list_variable(&list, *entry) : 0;
	if (r < 0 || own.has_failed || given->has_failed ||
	    buffer_append(&list, (const void *)&(char *){ NULL }, sizeof(char *)) < 0)
		return -ENOMEM;
	return program_start("git", argv, (char **)(void *)list.data, fds, 3, POSIX_SPAWN_SETSIGDEF, ret);
}

/* What git has printed on its standard error. */
struct hearing {
	const char *secret;
	struct buffer unread;
	char said[SAID_MAX + 1]; /* the last lines that are no progress */
};

/* Such as "Receiving objects:  50% (3/6), 1.2 MiB". */
static void hear_progress(char *line)
{
	char *colon = strchr(line, ':'), *end = colon ? strstr(colon, "% (") : NULL;
	int64_t done;

	if (!end || text_after(line, "remote: "))
		return;
	*colon = 0;
	done = strtoll(end + 3, &end, 10);
	git_progress(line, done, *end == '/' ? strtoll(end + 1, NULL, 10) : -1);
}

static void hear_line(struct hearing *hearing, char *line)
{
	static const char *const noise[] = { "hint:*",           "Cloning into *", "*, done*",
					     "remote: Total *",  "From *",         " \\* \\[new *",
					     "fetch: Fetching *" };
	size_t size = strlen(hearing->said), secret_size = hearing->secret ? strlen(hearing->secret) : 0;

	for (char *at = line; secret_size > 0 && (at = strstr(at, hearing->secret)); at += secret_size)
		memset(at, '*', secret_size);
	for (char *at = line; *at; at++)
		if ((unsigned char)*at < ' ')
			*at = ' ';
	if (strstr(line, "% (")) {
		hear_progress(line);
		return;
	}
	for (size_t i = 0; i < COUNT_OF(noise); i++)
		if (fnmatch(noise[i], line, 0) == 0)
			return;
	AUTO(free) char *clean = scrub_text(text_after(line, "fatal: ") ?: line);

	if (!clean || !clean[strspn(clean, " ")] || strstr(hearing->said, clean))
		return;
	if (size + 2 + strlen(clean) > SAID_MAX)
		size = 0;
	snprintf(hearing->said + size, SAID_MAX + 1 - size, "%s%s", size > 0 ? "; " : "", clean);
}

/* Returns the result of the read. */
static int hear(struct hearing *hearing, int fd)
{
	struct buffer *unread = &hearing->unread;
	int r = buffer_read(unread, fd, LINE_SIZE_MAX);

	for (size_t size = 0; size < buffer_size(unread); size++) {
		char *line = unread->data + unread->start;

		if (line[size] != '\n' && line[size] != '\r')
			continue;
		line[size] = 0;
		hear_line(hearing, line);
		buffer_consume(unread, size + 1);
		size = -1;
	}
	if (buffer_size(unread) > LINE_SIZE_MAX)
		buffer_consume(unread, buffer_size(unread));
	return r;
}

/* It never wakes by itself: the daemon takes the use of processor time for progress. */
static int await(const struct runner *runner, pid_t pid, int error_fd, struct hearing *hearing)
{
	AUTO(close) int pid_fd = pidfd_open(pid, 0);
	struct pollfd ready[] = { { error_fd, POLLIN, 0 },
				  { runner->guard_fd, POLLIN, 0 },
				  { pid_fd, POLLIN, 0 } };
	char pulses[64];
	int status;

	/* Not to the end of the pipe, which a credential cache or ssh may keep open. */
	while (ready[0].fd >= 0 && poll(ready, COUNT_OF(ready), -1) > 0) {
		if (ready[1].revents && read(runner->guard_fd, pulses, sizeof(pulses)) <= 0)
			ready[1].fd = -1;
		if (ready[0].revents ? hear(hearing, error_fd) <= 0 : ready[2].revents)
			break;
	}
	return TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0 ? -errno : status;
}

static int explain(const char *verb, int status, const char *said, struct fault *fault)
{
	static const char credentials[] =
		"name credentials for it in workfs.json, or set up a credential helper";
	static const struct {
		const char *words;
		int code;
		const char *remedy;
	} causes[] = {
		{ "No space left on device", -ENOSPC, NULL },
		{ "Disk quota exceeded", -EDQUOT, NULL },
		{ "Read-only file system", -EROFS, NULL },
		{ "terminal prompts disabled", -EACCES, credentials },
		{ "Git credentials for", -EACCES, credentials },
		{ "Authentication failed", -EACCES, "check the credentials that it was given" },
		{ "Host key verification failed", -EACCES, "add the host's key to known_hosts" },
		{ "Permission denied (", -EACCES,
		  "give the daemon's user a key that needs no passphrase, or an agent" },
		{ "returned error: 30", -EIO, "a credential follows no redirect, so give the final URL" },
		{ "certificate", -EACCES, "name its CA as network.ca_file in workfs.json" },
	};

	if (!*said)
		return fault_say(fault, -EIO, "git %s %s %d", verb,
				 WIFEXITED(status) ? "exited with status" : "was killed by signal",
				 WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
	fault_say(fault, -EIO, "git %s: %s", verb, said);
	for (size_t i = 0; i < COUNT_OF(causes); i++) {
		if (!strstr(said, causes[i].words))
			continue;
		fault->code = causes[i].code;
		return causes[i].remedy ? fault_remedy(fault, "%s", causes[i].remedy) : fault->code;
	}
	return fault->code;
}

static int open_input(const struct buffer *input)
{
	AUTO(close) int fd = errno_result(memfd_create("input", MFD_CLOEXEC));
	int r = fd < 0 || !input ? fd : io_write_all(fd, buffer_front(input), buffer_size(input));

	if (r >= 0)
		r = errno_result(lseek(fd, 0, SEEK_SET));
	return r < 0 ? r : fd_take(&fd);
}

static int take_output(int fd, struct buffer *output)
{
	AUTO(free) char *text = NULL;
	size_t size = 0;
	int r = errno_result(lseek(fd, 0, SEEK_SET));

	r = r ?: io_read_all(fd, RUN_OUTPUT_MAX, &text, &size);
	if (r >= 0)
		r = buffer_append(output, text, size + 1);
	if (r >= 0)
		output->end--;
	return r;
}

int runner_run(struct runner *runner, const struct command *command, const char *const *words, size_t count,
	       struct fault *fault)
{
	const char *argv[WORDS_MAX + 4] = { "git", "-C", command->work_tree ?: runner->scratch };
	struct hearing hearing = { .secret = command->variables ? command->variables->secret : NULL };
	AUTO(close) int in_fd = open_input(command->input), out_fd = open_input(NULL), error_fd = -1;
	int pair[2], r = in_fd < 0 ? in_fd : out_fd;
	pid_t pid = 0;

	for (size_t i = 0, used = 3; i < count && i < WORDS_MAX; i++)
		if (words[i])
			argv[used++] = words[i];
	if (r >= 0)
		r = errno_result(pipe2(pair, O_CLOEXEC));
	if (r < 0)
		return fault_set(fault, r, "prepare to run git");
	error_fd = pair[0];
	r = start(runner, command, (char *const *)argv,
		  (struct program_fd[]){
			  { in_fd, 0 }, { command->output ? out_fd : pair[1], 1 }, { pair[1], 2 } },
		  &pid);
	close(pair[1]);
	if (r >= 0)
		r = await(runner, pid, error_fd, &hearing);
	buffer_clear(&hearing.unread);
	if (r > 0)
		return explain(words[0], r, hearing.said, fault);
	if (r == 0 && command->output)
		r = take_output(out_fd, command->output);
	return r < 0 ? fault_set(fault, r, "run git %s", words[0]) : 0;
}
