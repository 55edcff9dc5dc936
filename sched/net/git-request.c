#include "sched/net/git-request.h"

#include <ctype.h>
#include <string.h>

#include "base/glob.h"

#define RECEIVE_PACK "git-receive-pack"
#define BRANCHES "refs/heads/"

static const struct {
	const char *method, *start, *rest; /* start ends the repository's path, and rest is a pattern */
	const char *query;                 /* NULL: any */
	enum git_request kind;
} routes[] = {
	{ "GET", "/info/refs", "", "?service=git-upload-pack", GIT_FETCH },
	{ "GET", "/info/refs", "", "?service=" RECEIVE_PACK, GIT_PUSH_START },
	{ "GET", "/info/refs", "", "", GIT_REFS },
	{ "POST", "/git-upload-pack", "", "", GIT_FETCH },
	{ "POST", "/" RECEIVE_PACK, "", "", GIT_PUSH },
	{ "POST", "/info/lfs/", "objects/batch", "", GIT_LFS_BATCH },
	{ "GET", "/info/lfs/", "objects/*", NULL, GIT_LFS_READ },
	{ "GET", "/gitlab-lfs/", "objects/*", NULL, GIT_LFS_READ },
	{ "GET", "/info/lfs/", "locks", NULL, GIT_LFS_READ },
	{ "PUT", "/info/lfs/", "objects/*", NULL, GIT_LFS_WRITE },
	{ "PUT", "/gitlab-lfs/", "objects/*", NULL, GIT_LFS_WRITE },
	{ "POST", "/info/lfs/", "verify", NULL, GIT_LFS_WRITE },
	{ "POST", "/info/lfs/", "objects*/verify", NULL, GIT_LFS_WRITE },
	{ "POST", "/info/lfs/", "locks/verify", NULL, GIT_LFS_WRITE },
};

void git_path_trim(char *path)
{
	size_t size = strlen(path);

	if (size > 4 && !strcmp(path + size - 4, ".git"))
		path[size - 4] = 0;
}

static char *find_last(char *text, const char *part)
{
	char *last = NULL;

	for (char *at = text; (at = strstr(at, part)); at++)
		last = at;
	return last;
}

enum git_request git_request_read(const struct endpoint_request *request,
				  char ret[ENDPOINT_TARGET_SIZE_MAX + 1])
{
	/* A server that cut the path at one of these would see some other route. */
	if (!endpoint_decode_path(request->target, ret) || strstr(ret, "%2F") || strpbrk(ret, ";?#"))
		return GIT_OTHER;
	for (size_t i = 0; i < COUNT_OF(routes); i++) {
		char *start = find_last(ret, routes[i].start);

		if (start && start != ret && !strcmp(request->method, routes[i].method) &&
		    (!routes[i].query || !strcmp(strchrnul(request->target, '?'), routes[i].query)) &&
		    glob_stars_match(routes[i].rest, start + strlen(routes[i].start))) {
			*start = 0;
			git_path_trim(ret);
			return routes[i].kind;
		}
	}
	return GIT_OTHER;
}

bool git_limit_matches(const struct endpoint *limit, const struct endpoint_request *request)
{
	char repository[ENDPOINT_TARGET_SIZE_MAX + 1];
	enum git_request kind = git_request_read(request, repository);
	bool writes = kind == GIT_PUSH_START || kind == GIT_PUSH || kind == GIT_LFS_WRITE;

	/* A star must not take a place inside a repository for another repository. */
	return kind != GIT_OTHER && (!writes || limit->refs[0]) && !strcasestr(repository, ".git/") &&
	       !strcasestr(repository, RECEIVE_PACK) && glob_stars_match(limit->path, repository);
}

bool git_limit_allows_ref(const struct endpoint *endpoint, const char *ref)
{
	const char *branch = strncmp(ref, BRANCHES, strlen(BRANCHES)) ? NULL : ref + strlen(BRANCHES);

	for (const char *pattern = endpoint->refs; *pattern; pattern += *pattern == ',') {
		const char *name = strncmp(pattern, "refs/", 5) ? branch : ref;
		size_t size = strcspn(pattern, ",");

		if (!ref[0] || (name && glob_wildcards_match(pattern, size, name, strlen(name), '*')))
			return true;
		pattern += size;
	}
	return !endpoint->has_git_limit;
}

/* Lower case, a slash after each name, and none of what servers ignore at a name's end. out needs 2 more. */
static char *path_fold(const char *path, char *out)
{
	*out++ = '/';
	while (*path) {
		char *name = out;
		bool is_parameter = false;

		for (; *path && *path != '/' && strncmp(path, "%2F", 3) != 0; path++) {
			is_parameter |= strchr(";?#", *path) != NULL;
			if (!is_parameter)
				*out++ = (char)tolower((unsigned char)*path);
		}
		while (out > name &&
		       (strchr(". ", out[-1]) || (out - name >= 4 && !memcmp(out - 4, ".git", 4))))
			out -= out[-1] == 't' ? 4 : 1;
		if (out > name)
			*out++ = '/';
		if (*path)
			path += *path == '/' ? 1 : 3;
	}
	*out = 0;
	return out;
}

enum git_reach git_limit_reach(const struct endpoint *endpoint, const struct endpoint_request *request)
{
	char path[ENDPOINT_TARGET_SIZE_MAX + 1], folded[sizeof(path) + 2], pattern[ENDPOINT_SIZE_MAX + 4];
	bool reads = !strcmp(request->method, "GET") || !strcmp(request->method, "HEAD");
	enum git_request kind;

	if (!endpoint->has_git_limit || !endpoint_covers(endpoint, request->host, request->port))
		return GIT_REACH_NONE;
	kind = git_request_read(request, path);
	if ((kind == GIT_PUSH || kind == GIT_LFS_BATCH) && glob_stars_match(endpoint->path, path))
		return GIT_REACH_PROTOCOL;
	if (!endpoint_decode_path(request->target, path))
		return reads ? GIT_REACH_NONE : GIT_REACH_PROTOCOL;
	path_fold(path, folded);
	memcpy(path_fold(endpoint->path, pattern), "*", 2);
	if (!glob_stars_match(pattern, folded))
		return GIT_REACH_NONE;
	if (strstr(folded, "/" RECEIVE_PACK "/") || strstr(request->target, "service=" RECEIVE_PACK) ||
	    (!reads && (strstr(folded, "/info/lfs/") || strstr(folded, "/gitlab-lfs/"))))
		return GIT_REACH_PROTOCOL;
	/* A host with a star covers servers that have nothing to do with git. */
	if (reads || strchr(endpoint->host, '*') || kind == GIT_FETCH)
		return GIT_REACH_NONE;
	return GIT_REACH_BENEATH;
}
