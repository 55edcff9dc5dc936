/* workfs context export and import. The archive takes the place of a standard stream while the call lasts. */
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/dir.h"
#include "base/jsonx.h"
#include "tools/cli/commands.h"
#include "tools/client/print.h"

static char draft_path[PATH_MAX];

/* The daemon never sees the file's name. */
static int archive_name_take(struct client *client, char **ret, struct fault *fault)
{
	if (jsonx_bytes_get(json_object_get(client->args.params, "file"), ret) < 0)
		return fault_set(fault, -ENOMEM, "build the request");
	json_object_del(client->args.params, "file");
	return 0;
}

static void draft_on_signal(int number)
{
	unlink(draft_path);
	signal(number, SIG_DFL);
	raise(number);
}

/* Under nohup, a hangup must leave the export alone. */
static void draft_catch(int number)
{
	struct sigaction before;

	if (sigaction(number, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
		signal(number, draft_on_signal);
}

/* An earlier backup of that name stays until the new one is whole. A pipe or a device is written as it is. */
static int draft_open(const char *path, struct fault *fault)
{
	struct stat status;
	int fd;

	if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
		fd = open(path, O_WRONLY | O_NOCTTY | O_CLOEXEC);
	} else if (snprintf(draft_path, sizeof(draft_path), "%s.partial-XXXXXX", path) >= PATH_MAX) {
		return fault_set(fault, -ENAMETOOLONG, "create \"%.512s\"", path);
	} else {
		draft_catch(SIGINT);
		draft_catch(SIGTERM);
		draft_catch(SIGHUP);
		fd = mkostemp(draft_path, O_CLOEXEC);
	}
	return fd < 0 ? fault_set(fault, -errno, "create \"%s\"", path) : fd;
}

/* A pipe or a terminal has nothing to flush. */
static int archive_flush(int fd, const char *name, struct fault *fault)
{
	return fsync(fd) < 0 && errno != EINVAL ? fault_set(fault, -errno, "write \"%s\"", name) : 0;
}

/* Reads it from the storage, not from the cache, and compares it with what the daemon sent. */
static int draft_verify(int fd, const char *path, const json_t *result, struct fault *fault)
{
	const char *sent = json_string_value(json_object_get(result, "xxh64"));
	char block[65536];
	XXH64_state_t hash;
	ssize_t size;

	XXH64_reset(&hash, 0);
	posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	for (off_t offset = 0; (size = pread(fd, block, sizeof(block), offset)) > 0; offset += size)
		XXH64_update(&hash, block, size);
	if (size < 0)
		return fault_set(fault, -errno, "read \"%s\" back", path);
	if (sent && strtoull(sent, NULL, 16) == XXH64_digest(&hash))
		return 0;
	fault_say(fault, -EIO, "write \"%s\": what was read back is not what was written", path);
	return fault_remedy(fault, "check that storage, or export to another");
}

static int draft_commit(int fd, const char *path, struct fault *fault)
{
	AUTO(close) int dir_fd = -1;
	int r;

	if (rename(draft_path, path) < 0)
		return fault_set(fault, -errno, "write \"%s\"", path);
	dir_fd = open(dirname(draft_path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	draft_path[0] = 0;
	r = dir_fd >= 0 ? dir_sync(dir_fd) : errno_result(syncfs(fd));
	return r < 0 ? fault_set(fault, r, "flush the folder of \"%s\"", path) : 0;
}

static int export_to_file(struct client *client, struct call *call, const char *name, struct fault *fault)
{
	AUTO(free) char *target = realpath(name, NULL);
	const char *path = target ?: name;
	AUTO(close) int fd = draft_open(path, fault), saved_fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
	int r;

	if (fd < 0)
		return fd;
	if (saved_fd < 0 || dup2(fd, STDOUT_FILENO) < 0)
		r = fault_set(fault, -errno, "open \"%s\"", name);
	else
		r = client_call(client, call, fault);
	dup2(saved_fd, STDOUT_FILENO);
	if (call->relay.fault.code)
		fault_set(fault, call->relay.fault.code, "write \"%s\"", name);
	if (r >= 0)
		r = archive_flush(fd, name, fault);
	if (r >= 0 && draft_path[0])
		r = draft_verify(fd, path, call->result, fault);
	if (r >= 0 && draft_path[0])
		r = draft_commit(fd, path, fault);
	if (r < 0 && draft_path[0])
		unlink(draft_path);
	return r;
}

/* By whatever name: /dev/stdout, or the file that the shell has opened. */
static bool is_standard_output(const char *name)
{
	struct stat named, opened;

	return strcmp(name, "-") == 0 || (stat(name, &named) == 0 && fstat(STDOUT_FILENO, &opened) == 0 &&
					  named.st_dev == opened.st_dev && named.st_ino == opened.st_ino);
}

int context_export_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { 0 };
	AUTO(free) char *name = NULL;
	bool is_piped;

	if (archive_name_take(client, &name, fault) < 0 || !name)
		return fault->code;
	is_piped = is_standard_output(name);
	if (is_piped && isatty(STDOUT_FILENO)) {
		fault_say(fault, -EINVAL, "an archive is not written to a terminal");
		return fault_remedy(fault, "name a file, or redirect the output");
	}
	if ((is_piped ? client_call(client, &call, fault) : export_to_file(client, &call, name, fault)) < 0 ||
	    (is_piped && archive_flush(STDOUT_FILENO, name, fault) < 0))
		return fault->code;
	print_notices(json_object_get(call.result, "warnings"));
	if (!is_piped)
		client_print(client, call.result);
	return 0;
}

int context_import_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call call = { 0 };
	AUTO(free) char *name = NULL;
	AUTO(close) int fd = -1;

	if (archive_name_take(client, &name, fault) < 0 || !name)
		return fault->code;
	if (strcmp(name, "-") != 0 &&
	    ((fd = open(name, O_RDONLY | O_NOCTTY | O_CLOEXEC)) < 0 || dup2(fd, STDIN_FILENO) < 0))
		return fault_set(fault, -errno, "open \"%s\"", name);
	if (client_call(client, &call, fault) < 0)
		return fd >= 0 && call.relay.fault.code ? fault_set(fault, fault->code, "read \"%s\"", name)
							: fault->code;
	print_notices(json_object_get(call.result, "warnings"));
	client_print(client, call.result);
	return 0;
}
