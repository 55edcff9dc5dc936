#include "sched/net/remote.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/glob.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static bool copy_lower(char *out, size_t capacity, const char *text, size_t size)
{
	if (size == 0 || size >= capacity)
		return false;
	for (size_t i = 0; i < size; i++)
		out[i] = (char)tolower((unsigned char)text[i]);
	out[size] = 0;
	return true;
}

static int default_port(const char *scheme)
{
	static const struct {
		const char *scheme;
		int port;
	} ports[] = { { "https", 443 }, { "http", 80 }, { "ssh", 22 }, { "git", 9418 } };

	for (size_t i = 0; i < COUNT_OF(ports); i++)
		if (!strcmp(scheme, ports[i].scheme))
			return ports[i].port;
	return 0;
}

static bool parse_port(const char *text, const char *end, struct remote *remote)
{
	remote->port = default_port(remote->scheme);
	if (text == end)
		return true;
	if (*text++ != ':' || text == end || end - text > 5)
		return false;
	remote->has_port = true;
	for (remote->port = 0; text < end; text++) {
		if (!isdigit((unsigned char)*text))
			return false;
		remote->port = remote->port * 10 + (*text - '0');
	}
	return remote->port > 0 && remote->port < 65536;
}

/* Programs disagree on which host "a\@b", "a#@b" or "a%2f@b" over ssh names, so none is accepted. */
static bool parse_authority(const char *text, const char *end, struct remote *remote)
{
	const char *at = memrchr(text, '@', (size_t)(end - text));
	bool is_http = !strcmp(remote->scheme, "https") || !strcmp(remote->scheme, "http");
	size_t size;

	if (at && text + strcspn(text, is_http ? "\\?#[] " : "\\?#[] %") < at)
		return false;
	remote->has_user = at;
	text = at ? at + 1 : text;
	if (*text == '[') {
		size = 1 + strspn(text + 1, "0123456789abcdefABCDEF:.");
		if (text[size++] != ']')
			return false;
	} else {
		size = strspn(text, ALPHANUMERIC "-._*");
	}
	if (size == 0 || *text == '-' || text + size > end || !parse_port(text + size, end, remote))
		return false;
	return copy_lower(remote->host, sizeof(remote->host), text, size - (text[size - 1] == '.'));
}

static bool decode_path(const char *text, size_t size, char *out)
{
	for (size_t i = 0; i < size; i++) {
		char c = text[i];

		if (c == '%' && isxdigit((unsigned char)text[i + 1]) &&
		    isxdigit((unsigned char)text[i + 2])) {
			c = (char)strtol((char[]){ text[i + 1], text[i + 2], 0 }, NULL, 16);
			i += 2;
		}
		if (iscntrl((unsigned char)c) || c == '\\')
			return false;
		*out++ = c;
	}
	*out = 0;
	return true;
}

static bool parse_path(const char *text, struct remote *remote)
{
	char decoded[REMOTE_SIZE_MAX] = "", *end = remote->path, *rest = decoded;
	bool has_query = !strncmp(remote->scheme, "http", 4);

	if (!decode_path(text, strcspn(text, has_query ? "?#" : ""), decoded))
		return false;
	for (char *name; (name = strsep(&rest, "/"));) {
		if (!strcmp(name, "..") || !strncmp(name, "..;", 3))
			return false;
		if (name[0] && strcmp(name, ".") != 0) {
			*end++ = '/';
			end = stpcpy(end, name);
		}
	}
	return true;
}

static enum remote_kind parse_url(const char *text, size_t scheme_size, struct remote *remote)
{
	const char *authority = text + scheme_size + 3, *path = strchrnul(authority, '/');

	if (!copy_lower(remote->scheme, sizeof(remote->scheme), text, scheme_size))
		return REMOTE_INVALID;
	if (!strcmp(remote->scheme, "file"))
		return REMOTE_LOCAL;
	if (!strcmp(remote->scheme, "git+ssh") || !strcmp(remote->scheme, "ssh+git"))
		snprintf(remote->scheme, sizeof(remote->scheme), "ssh");
	return parse_authority(authority, path, remote) && parse_path(path, remote) ? REMOTE_NETWORK
										    : REMOTE_INVALID;
}

enum remote_kind remote_parse_pattern(const char *text, struct remote *ret)
{
	size_t scheme_size = strspn(text, ALPHANUMERIC "+-.");
	const char *colon = text + strcspn(text, ":/"), *bracket = text + strcspn(text, "[:/");

	*ret = (struct remote){ .scheme = "ssh" };
	if (*colon != ':')
		return REMOTE_LOCAL;
	if (strnlen(text, REMOTE_SIZE_MAX) == REMOTE_SIZE_MAX)
		return REMOTE_INVALID;
	for (const char *c = text; *c; c++)
		if (iscntrl((unsigned char)*c))
			return REMOTE_INVALID;
	if (!strncmp(text + scheme_size, "://", 3))
		return parse_url(text, scheme_size, ret);
	if (*bracket == '[')
		colon = strchr(strchrnul(bracket, ']'), ':');
	if (!colon || colon[1] == ':' || !strncmp(colon, "://", 3))
		return REMOTE_INVALID;
	return parse_authority(text, colon, ret) && parse_path(colon + 1, ret) ? REMOTE_NETWORK
									       : REMOTE_INVALID;
}

enum remote_kind remote_parse(const char *text, struct remote *ret)
{
	enum remote_kind kind = remote_parse_pattern(text, ret);

	return kind == REMOTE_NETWORK && strchr(ret->host, '*') ? REMOTE_INVALID : kind;
}

static void drop_git_suffix(char *path)
{
	size_t size = strlen(path);

	if (size > 5 && !strcmp(path + size - 4, ".git"))
		path[size - 4] = 0;
}

static bool has_origin(const char *pattern, const struct remote *remote, struct remote *ret)
{
	return remote_parse_pattern(pattern, ret) == REMOTE_NETWORK && !strcmp(ret->scheme, remote->scheme) &&
	       ret->port == remote->port && glob_stars_match(ret->host, remote->host);
}

bool remote_matches(const char *pattern, const struct remote *remote)
{
	struct remote allowed, given = *remote;

	if (!strcmp(pattern, "*"))
		return true;
	if (!has_origin(pattern, remote, &allowed))
		return false;
	drop_git_suffix(allowed.path);
	drop_git_suffix(given.path);
	return glob_stars_match(allowed.path, given.path[0] ? given.path : "/");
}

bool remote_is_beneath(const char *base, const struct remote *remote)
{
	struct remote parent;
	size_t size;

	if (!has_origin(base, remote, &parent))
		return false;
	size = strlen(parent.path);
	return !strncmp(parent.path, remote->path, size) &&
	       (!remote->path[size] || remote->path[size] == '/');
}
