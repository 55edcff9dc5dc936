#include "sched/context/unfinished-index.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/dir.h"

#define INDEX_FOLDER "held"
#define WRITER_SEPARATOR "+" /* which no id holds */

/* By descriptor: if the runtime folder has been replaced, its path leads to another daemon's marks. */
static int unfinished_index_open(const struct node *node)
{
	int runtime_fd = node->runtime_fd;

	mkdirat(runtime_fd, INDEX_FOLDER, 0700);
	return errno_result(openat(runtime_fd, INDEX_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

void unfinished_index_add(const struct node *node, const char *context)
{
	AUTO(close) int fd = unfinished_index_open(node);

	if (fd >= 0)
		mknodat(fd, context, S_IFREG | 0600, 0);
}

/* The user chooses the runtime folder, and may have files of their own in it. */
static bool is_mark(int dir_fd, const char *name)
{
	struct stat status;

	return fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode) &&
	       status.st_size == 0;
}

void unfinished_index_remove(const struct node *node, const char *context)
{
	AUTO(close) int fd = unfinished_index_open(node);

	if (fd >= 0 && is_mark(fd, context))
		unlinkat(fd, context, 0);
}

void unfinished_index_add_for(const struct node *node, const char *context, const char *writer)
{
	char name[NAME_MAX + 1];

	snprintf(name, sizeof(name), "%s" WRITER_SEPARATOR "%s", context, writer);
	unfinished_index_add(node, name);
}

void unfinished_index_remove_for(const struct node *node, const char *context, const char *writer)
{
	char name[NAME_MAX + 1];

	snprintf(name, sizeof(name), "%s" WRITER_SEPARATOR "%s", context, writer);
	unfinished_index_remove(node, name);
}

void unfinished_index_each(struct node *node, void (*visit)(void *data, const char *context), void *data)
{
	int fd = unfinished_index_open(node);
	AUTO(closedir) DIR *dir = dir_adopt(fd);

	for (struct dirent *entry; dir && dir_next(dir, &entry) > 0;) {
		const char *name = entry->d_name;
		char context[NAME_MAX + 1];

		if (!is_mark(fd, name))
			continue;
		snprintf(context, sizeof(context), "%.*s", (int)strcspn(name, WRITER_SEPARATOR), name);
		if (strcmp(context, name) != 0) {
			unfinished_index_add(node, context);
			unlinkat(fd, name, 0);
		}
		visit(data, context);
	}
}
