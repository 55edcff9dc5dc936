#include "sched/config/credential-secret.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"

#define BOM "\xef\xbb\xbf"
#define FILE_SIZE_MAX (SECRET_SIZE_MAX + 16)
#define LINKS_MAX 40

static int refuse_size(struct fault *fault)
{
	return fault_say(fault, -EFBIG, "the secret is longer than %d bytes", SECRET_SIZE_MAX);
}

int secret_parse(const char *data, size_t size, char **ret, struct fault *fault)
{
	if (size >= strlen(BOM) && !memcmp(data, BOM, strlen(BOM))) {
		data += strlen(BOM);
		size -= strlen(BOM);
	}
	while (size > 0 && (data[size - 1] == '\n' || data[size - 1] == '\r'))
		size--;
	if (size == 0)
		return fault_say(fault, -EINVAL, "the secret is empty");
	if (size > SECRET_SIZE_MAX)
		return refuse_size(fault);
	for (size_t i = 0; i < size; i++) {
		if ((unsigned char)data[i] < ' ' || data[i] == 0x7f) {
			fault_say(fault, -EINVAL, "the secret has a control character or a second line");
			return fault_remedy(fault, "save it as one line of UTF-8");
		}
	}
	/* A server would drop it from a header, and then echo a text that we don't know. */
	if (data[0] == ' ' || data[size - 1] == ' ')
		return fault_say(fault, -EINVAL, "the secret starts or ends with a space");
	*ret = strndup(data, size);
	return *ret ? 0 : fault_set(fault, -ENOMEM, "read the secret");
}

static int secret_open(const char *path)
{
	return errno_result(open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
}

int secret_load(const char *path, char **ret, struct fault *fault)
{
	AUTO(close) int fd = secret_open(path);
	AUTO(free) char *data = NULL;
	struct stat status;
	size_t size = 0;
	int r;

	/* A rotation can remove the old folder after the lookup has followed the old link. */
	if (fd == -ENOENT)
		fd = secret_open(path);
	if (fd < 0)
		return fault_set(fault, fd, "open the secret's file");
	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
		return fault_say(fault, -EINVAL, "the secret's file is not a regular file");
	r = io_read_all(fd, FILE_SIZE_MAX, &data, &size);
	if (r < 0)
		return r == -EFBIG ? refuse_size(fault) : fault_set(fault, r, "read the secret's file");
	return secret_parse(data, size, ret, fault);
}

/* The size of an absolute path's folder, with its last slash. */
static int folder_size(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? (int)(slash - path) + 1 : 0;
}

int secret_allow(const char *path, const struct landlock *landlock)
{
	AUTO(free) char *step = strdup(path);

	for (int i = 0; i < LINKS_MAX; i++) {
		AUTO(free) char *folder = step ? strndup(step, (size_t)folder_size(step)) : NULL;
		char target[PATH_MAX];
		ssize_t size;
		int r;

		if (!folder)
			return -ENOMEM;
		r = landlock_allow(landlock, AT_FDCWD, strcmp(folder, "/") ? folder : step, LANDLOCK_READ);
		/* The request that needs the file will say what is wrong with it. */
		if (r == -ENOENT || r == -ENOTDIR || r == -EACCES || r == -ELOOP || r == -ENAMETOOLONG)
			return 0;
		if (r < 0)
			return r;
		size = readlink(step, target, sizeof(target));
		if (size <= 0)
			return 0;
		free(TAKE(step));
		if (asprintf(&step, "%s%.*s", target[0] == '/' ? "" : folder, (int)size, target) < 0)
			step = NULL;
	}
	return 0;
}

char *secret_hiding_place(const char *path)
{
	char *real = realpath(path, NULL);

	/* Kubernetes keeps each version in VOLUME/..TIME, and points VOLUME/..data at the newest. */
	for (char *at = real; at && (at = strstr(at + 1, "/.."));) {
		char link[PATH_MAX + sizeof("/..data")];
		struct stat status;

		snprintf(link, sizeof(link), "%.*s/..data", (int)(at - real), real);
		if (lstat(link, &status) == 0 && S_ISLNK(status.st_mode)) {
			*at = 0;
			break;
		}
	}
	return real;
}
