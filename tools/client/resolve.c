#include "tools/client/resolve.h"

#include <string.h>

#include "base/cleanup.h"

#define LINKS_MAX 40 /* as in the kernel */

struct walk {
	char *done; /* resolved so far, with no slash at its end: the root is "" */
	char left[PATH_MAX];
	const char *next; /* inside left */
	int links;
};

static void walk_up(struct walk *walk)
{
	char *slash = strrchr(walk->done, '/');

	if (slash)
		*slash = 0;
}

/* If the last component is a link, puts its target in its place. */
static int walk_follow(struct walk *walk)
{
	char target[PATH_MAX];
	ssize_t size = readlink(walk->done, target, sizeof(target));
	size_t rest = strlen(walk->next) + 1;

	/* Whoever uses the path will meet any other error again, and can say what it was for. */
	if (size <= 0)
		return 0;
	if (++walk->links > LINKS_MAX)
		return -ELOOP;
	if (size + rest > sizeof(walk->left))
		return -ENAMETOOLONG;
	memmove(walk->left + size, walk->next, rest);
	memcpy(walk->left, target, size);
	walk->next = walk->left;
	if (target[0] == '/')
		walk->done[0] = 0;
	walk_up(walk);
	return 0;
}

static int walk_step(struct walk *walk)
{
	const char *name = walk->next + strspn(walk->next, "/");
	size_t size = strcspn(name, "/"), used = strlen(walk->done);

	walk->next = name + size;
	if (size <= 2 && strncmp(name, "..", size) == 0) {
		if (size == 2)
			walk_up(walk);
		return 0;
	}
	if (used + 1 + size >= PATH_MAX)
		return -ENAMETOOLONG;
	walk->done[used] = '/';
	memcpy(walk->done + used + 1, name, size);
	walk->done[used + 1 + size] = 0;
	return walk_follow(walk);
}

int resolve_path(const char *path, char resolved[PATH_MAX])
{
	struct walk walk = { .done = resolved };
	size_t size = strlen(path);

	if (size == 0)
		return -ENOENT;
	if (size >= sizeof(walk.left))
		return -ENAMETOOLONG;
	walk.next = memcpy(walk.left, path, size + 1);
	if (path[0] != '/' && !getcwd(resolved, PATH_MAX))
		return errno_result(-1);
	if (path[0] == '/' || !resolved[1])
		resolved[0] = 0;
	while (*walk.next) {
		int r = walk_step(&walk);

		if (r < 0)
			return r;
	}
	if (!resolved[0])
		memcpy(resolved, "/", 2);
	return 0;
}
