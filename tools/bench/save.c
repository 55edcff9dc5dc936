#include "tools/bench/save.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "tools/client/resolve.h"

#define MARK_MAX 64

static int target_fail(const struct target *target, int code, struct fault *fault)
{
	if (code == -EEXIST)
		fault_say(fault, code, "\"%s\" exists, and is not what workfs bench writes there",
			  target->path);
	else
		fault_set(fault, code, "write \"%s\"", target->path);
	return fault_remedy(fault, "choose another file with %s", target->option);
}

/* The mark is read from the descriptor that will be written, so no other file can take its place. */
static int earlier_open(const struct target *target)
{
	AUTO(close) int fd = -1;
	size_t size = strlen(target->mark);
	char start[MARK_MAX];
	struct stat status;

	if (lstat(target->path, &status) < 0)
		return errno_result(-1);
	if (!S_ISREG(status.st_mode))
		return -EEXIST;
	fd = errno_result(open(target->path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
	if (fd < 0)
		return fd;
	if (pread(fd, start, size, 0) != (ssize_t)size || memcmp(start, target->mark, size) != 0)
		return -EEXIST;
	return fd_take(&fd);
}

static int target_check(const struct target *target, char resolved[PATH_MAX])
{
	AUTO(close) int fd = earlier_open(target);
	AUTO(free) char *copy = strdup(target->path);

	if (fd < 0 && fd != -ENOENT)
		return fd;
	if (!copy)
		return -ENOMEM;
	if (fd < 0 && (!copy[0] || copy[strlen(copy) - 1] == '/'))
		return -ENOENT;
	if (fd < 0 && access(dirname(copy), W_OK | X_OK) < 0)
		return errno_result(-1);
	return resolve_path(target->path, resolved);
}

int save_check(const struct target targets[2], struct fault *fault)
{
	char resolved[2][PATH_MAX] = { "", "" };

	for (size_t i = 0; i < 2; i++) {
		int r = strcmp(targets[i].path, SAVE_NOWHERE) == 0 ? 0
								   : target_check(&targets[i], resolved[i]);

		if (r < 0)
			return target_fail(&targets[i], r, fault);
	}
	if (resolved[0][0] && strcmp(resolved[0], resolved[1]) == 0)
		return fault_say(fault, -EINVAL, "%s and %s name the same file", targets[0].option,
				 targets[1].option);
	return 0;
}

static int target_put(const struct target *target, const char *text, size_t size)
{
	int fd = errno_result(open(target->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)), r;
	bool is_new = fd >= 0;

	if (fd == -EEXIST)
		fd = earlier_open(target);
	if (fd < 0)
		return fd;
	r = io_write_all(fd, text, size);
	if (r >= 0)
		r = errno_result(ftruncate(fd, (off_t)size));
	if (close(fd) < 0 && r >= 0)
		r = errno_result(-1);
	if (r < 0 && is_new)
		unlink(target->path);
	return r;
}

int save_write(const struct target *target, const json_t *report, struct fault *fault)
{
	AUTO(free) char *text = NULL;
	size_t size = 0;
	FILE *out;
	int r;

	if (strcmp(target->path, SAVE_NOWHERE) == 0)
		return 0;
	out = open_memstream(&text, &size);
	if (out)
		target->write(out, report);
	r = out && fclose(out) == 0 ? target_put(target, text, size) : -ENOMEM;
	return r < 0 ? target_fail(target, r, fault) : 0;
}
