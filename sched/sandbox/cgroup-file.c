#include "sched/sandbox/cgroup-file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"

#define FILE_SIZE_MAX (32 << 20) /* a list of every possible process */

int cgroup_read(int group_fd, const char *name, char **ret)
{
	AUTO(close) int fd = errno_result(openat(group_fd, name, O_RDONLY | O_CLOEXEC));
	size_t size;

	return fd < 0 ? fd : io_read_all(fd, FILE_SIZE_MAX, ret, &size);
}

/* Returns what follows the word, or NULL. */
static const char *find_word(const char *text, const char *word, const char *separators)
{
	while (*(text += strspn(text, separators))) {
		size_t size = strcspn(text, separators);

		if (size == strlen(word) && !memcmp(text, word, size))
			return text + size;
		text += size;
	}
	return NULL;
}

int64_t cgroup_parse_number(const char *text, const char *key)
{
	const char *start = key ? find_word(text, key, " \n") : text;
	int64_t number;
	char *end;

	if (!start)
		return -ENOENT;
	number = strtoll(start, &end, 10);
	return end == start || number < 0 ? -EINVAL : number;
}

int64_t cgroup_read_number(int group_fd, const char *name, const char *key)
{
	AUTO(free) char *text = NULL;
	int r = cgroup_read(group_fd, name, &text);

	return r < 0 ? r : cgroup_parse_number(text, key);
}

bool cgroup_lists(int group_fd, const char *name, const char *word)
{
	AUTO(free) char *text = NULL;

	return cgroup_read(group_fd, name, &text) >= 0 && find_word(text, word, " \n");
}

int cgroup_write(int group_fd, const char *name, const char *text, struct fault *fault)
{
	AUTO(close) int fd = openat(group_fd, name, O_WRONLY | O_CLOEXEC);

	if (fd < 0 || write(fd, text, strlen(text)) < 0)
		return fault_set(fault, -errno, "write \"%s\" to %s", text, name);
	return 0;
}

int cgroup_write_number(int group_fd, const char *name, int64_t number, struct fault *fault)
{
	char text[24];

	snprintf(text, sizeof(text), "%" PRId64, number);
	return cgroup_write(group_fd, name, text, fault);
}

char *cgroup_parse_path(char *text, const char *controller)
{
	for (char *path; (path = strsep(&text, "\n"));) {
		const char *controllers;

		strsep(&path, ":");
		controllers = strsep(&path, ":");
		if (!path || (*controller ? !find_word(controllers, controller, ",") : *controllers != 0))
			continue;
		/* A group outside the reader's cgroup namespace starts with "/..". */
		return path[0] == '/' && !find_word(path, "..", "/") ? path : NULL;
	}
	return NULL;
}
