#include "sched/jobs/marks.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/path.h"

#define MARKS_FOLDER "held"

static int marks_open(const struct scheduler *scheduler)
{
	AUTO(free) char *path = path_join(scheduler->options.runtime_path, MARKS_FOLDER);

	if (!path)
		return -ENOMEM;
	mkdir(path, 0700);
	return errno_result(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

void mark_add(const struct scheduler *scheduler, const char *context)
{
	AUTO(close) int fd = marks_open(scheduler);

	if (fd >= 0)
		mknodat(fd, context, S_IFREG | 0600, 0);
}

void mark_remove(const struct scheduler *scheduler, const char *context)
{
	AUTO(close) int fd = marks_open(scheduler);

	if (fd >= 0)
		unlinkat(fd, context, 0);
}

void marks_each(struct scheduler *scheduler, void (*visit)(struct scheduler *scheduler, const char *context))
{
	int fd = marks_open(scheduler);
	AUTO(closedir) DIR *dir = fd < 0 ? NULL : fdopendir(fd);

	if (!dir)
		fd_close(&fd);
	for (const struct dirent *entry; dir && (entry = readdir(dir));) {
		if (entry->d_name[0] != '.')
			visit(scheduler, entry->d_name);
	}
}
