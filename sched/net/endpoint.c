#include "sched/net/endpoint.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/glob.h"
#include "sched/net/git-request.h"

#define HOST_FORM "the host must be a name or address, such as example.org, *.example.org or [2001:db8::1]"

static const char *const methods[] = { "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS" };

static unsigned method_bit(const char *name, int (*compare)(const char *, const char *))
{
	for (size_t i = 0; i < COUNT_OF(methods); i++)
		if (!compare(name, methods[i]))
			return 1U << i;
	return 0;
}

/* The byte that "%XX" at text stands for, or -1. */
static int decode_escape(const char *text)
{
	if (text[0] != '%' || !isxdigit((unsigned char)text[1]) || !isxdigit((unsigned char)text[2]))
		return -1;
	return (int)strtol((char[]){ text[1], text[2], 0 }, NULL, 16);
}

/* Servers differ on whether an encoded slash separates names, and some drop what follows a semicolon. */
static bool has_only_plain_names(const char *path)
{
	while (*path) {
		const char *name = path + (*path == '/' ? 1 : 3);
		size_t dots = strspn(name, ". ");

		for (path = name; *path && *path != '/' && strncmp(path, "%2F", 3) != 0;)
			path++;
		if (*name && (name + dots == path || name[dots] == ';'))
			return false;
	}
	return true;
}

bool endpoint_decode_path(const char *target, char ret[ENDPOINT_TARGET_SIZE_MAX + 1])
{
	size_t size = strcspn(target, "?");
	char *end = ret;

	if (target[0] != '/' || size > ENDPOINT_TARGET_SIZE_MAX)
		return false;
	for (size_t i = 0; i < size; i++) {
		bool is_escape = target[i] == '%';
		int c = is_escape ? decode_escape(target + i) : (unsigned char)target[i];

		/* 0xc0 and 0xc1 only ever start an overlong spelling of ASCII. */
		if (c < ' ' || c == 0x7f || c == '\\' || c == 0xc0 || c == 0xc1 ||
		    (!is_escape && (c == ' ' || c == '#')))
			return false;
		i += is_escape ? 2 : 0;
		if (is_escape && c == '/')
			end = stpcpy(end, "%2F");
		else
			*end++ = (char)(c == '%' ? 1 : c);
	}
	*end = 0;
	/* A percent sign is marked until here, to refuse one that a second decoding would act on. */
	for (char *mark = ret; (mark = strchr(mark, 1));) {
		*mark = '%';
		if (decode_escape(mark) >= 0)
			return false;
	}
	return has_only_plain_names(ret);
}

const char *endpoint_encode_path(const char *path, char *buffer, size_t size)
{
	size_t used = 0;

	buffer[0] = 0;
	for (; *path && used + 3 < size; path++) {
		bool is_plain = *path > ' ' && *path <= '~' && !strchr("%?#\"", *path);

		used += (size_t)snprintf(buffer + used, size - used, is_plain ? "%c" : "%%%02X",
					 (unsigned char)*path);
	}
	return buffer;
}

/* Each parser returns NULL, or the cause of its refusal. */

static long parse_number(const char *text)
{
	size_t size = strspn(text, "0123456789");

	return size == 0 || size > 5 || text[size] ? -1 : strtol(text, NULL, 10);
}

static const char *parse_wildcard(const char *text, struct endpoint *endpoint)
{
	size_t size = strlen(text);
	char sample[HOST_SIZE + 1] = "";

	size -= text[size - 1] == '.';
	if (size + 1 >= HOST_SIZE)
		return HOST_FORM;
	for (size_t i = 0; i < size; i++) {
		endpoint->host[i] = (char)tolower((unsigned char)text[i]);
		sample[i] = (char)(text[i] == '*' ? 'z' : text[i]);
	}
	sample[size] = 'z';
	return text[size - 1] != '.' && !strchr(text, ':') && host_normalize(sample, sample) ? NULL
											     : HOST_FORM;
}

static const char *parse_host(char *text, struct endpoint *endpoint)
{
	char *slash = strchr(text, '/');
	long bits = slash ? parse_number(slash + 1) : 0, width;

	if (slash)
		*slash = 0;
	else if (strchr(text, '*'))
		return parse_wildcard(text, endpoint);
	if (!host_normalize(text, endpoint->host))
		return HOST_FORM;
	endpoint->is_address = address_parse(endpoint->host, &endpoint->address);
	width = strchr(text, ':') ? 128 : 32;
	if (slash && (!endpoint->is_address || bits < 0 || bits > width))
		return "a range is written like 10.0.0.0/8 or fd00::/8";
	/* "10.1/16" is 10.0.0.1/16, and "010.0.0.1" is 8.0.0.1: seldom what the writer meant. */
	if (endpoint->is_address && width == 32 && strncmp(text, endpoint->host, strlen(endpoint->host)) != 0)
		return "an IPv4 address is written as four decimal numbers, without leading zeros";
	endpoint->bits = slash ? (unsigned)(128 - width + bits) : 128;
	return NULL;
}

static const char *parse_authority(char *text, struct endpoint *endpoint)
{
	char *colon = strrchr(text, ':');

	/* Without brackets or a range's length, the last colon of an IPv6 address starts no port. */
	if (colon && (colon == strchr(text, ':') || strpbrk(text, "]/")) && !strpbrk(colon, "]/")) {
		long port = parse_number(colon + 1);

		if (strcmp(colon, ":*") != 0 && (port < 1 || port > 65535))
			return "the port must be a number from 1 to 65535, or *";
		endpoint->port = port < 0 ? ENDPOINT_ANY_PORT : (int)port;
		*colon = 0;
	}
	return parse_host(text, endpoint);
}

static const char *parse_methods(char *text, struct endpoint *endpoint)
{
	char *rest = NULL;

	for (char *name = strtok_r(text, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
		unsigned bit = method_bit(name, strcasecmp);

		if (!bit)
			return "only GET, HEAD, POST, PUT, PATCH, DELETE and OPTIONS may stand before a "
			       "space, or else fetch or push:REF";
		endpoint->methods |= bit;
	}
	return NULL;
}

static const char *parse_git_limit(const char *text, struct endpoint *endpoint)
{
	const char *refs = text + strcspn(text, ":");

	endpoint->has_git_limit = true;
	if (!strcmp(text, "fetch"))
		return NULL;
	if (strncmp(text, "push:", 5) != 0 || !refs[1] || refs[1] == ',' || strstr(refs, ",,") ||
	    strpbrk(refs + 1, " :\\~^?[") || refs[strlen(refs) - 1] == ',')
		return "a git limit is fetch, or push: and refs with commas between, as in "
		       "push:agent/*,refs/tags/v*";
	memcpy(endpoint->refs, refs + 1, strlen(refs));
	return NULL;
}

static const char *parse_path(const char *text, struct endpoint *endpoint)
{
	char path[ENDPOINT_TARGET_SIZE_MAX + 1];

	if (strchr(text, '?') || !endpoint_decode_path(text, path))
		return "the path must have no query, fragment, backslash, \"//\", \"/./\" or \"/../\"";
	if (endpoint->has_git_limit) {
		path[strlen(path) - (path[strlen(path) - 1] == '/')] = 0;
		git_path_trim(path);
	}
	/* Decoding makes nothing longer. */
	if (endpoint->has_git_limit || path[1 + strspn(path + 1, "*")])
		memcpy(endpoint->path, path, strlen(path) + 1);
	return NULL;
}

static const char *parse_url(char *text, struct endpoint *endpoint)
{
	char *space = strrchr(text, ' '), *url = space ? space + 1 : text, *path;
	const char *cause = NULL;

	if (space) {
		*space = 0;
		if (!strncmp(text, "fetch", 5) || !strncmp(text, "push", 4))
			cause = parse_git_limit(text, endpoint);
		else
			cause = parse_methods(text, endpoint);
	}
	endpoint->allows_http = !strncasecmp(url, "http://", 7);
	endpoint->allows_https = !endpoint->allows_http;
	endpoint->port = endpoint->allows_http ? 80 : 443;
	if (endpoint->allows_http || !strncasecmp(url, "https://", 8))
		url = strchr(url, ':') + 3;
	else if (strstr(url, "://"))
		return "the scheme must be https or http";
	path = strchrnul(url, '/');
	if (!cause && *path)
		cause = parse_path(path, endpoint);
	if (!cause && endpoint->has_git_limit && !endpoint->path[0])
		cause = "a git limit needs a repository's path, or \"/*\" for all";
	*path = 0;
	return cause ?: parse_authority(url, endpoint);
}

static int parse_with(const char *(*parse)(char *, struct endpoint *), const char *text,
		      struct endpoint *endpoint, struct endpoint *ret, struct fault *fault)
{
	char copy[ENDPOINT_SIZE_MAX + 1];
	const char *cause, *at = strchr(text, '@'), *scheme = strstr(text, "://");
	size_t size = strnlen(text, sizeof(copy));

	if (size == sizeof(copy))
		return fault_say(fault, -EINVAL, "an endpoint has at most %d bytes", ENDPOINT_SIZE_MAX);
	if (at && at < strchrnul(scheme ? scheme + 3 : text, '/'))
		return fault_say(fault, -EINVAL, "an endpoint must hold no user or password");
	for (size_t i = 0; i < size; i++)
		if (text[i] < ' ' || text[i] > '~')
			return fault_say(
				fault, -EINVAL,
				"an endpoint is printable ASCII: write xn-- names, and %%XX in paths");
	while (size > 0 && text[size - 1] == ' ')
		size--;
	*(char *)mempcpy(copy, text, size) = 0;
	cause = parse(copy + strspn(copy, " "), endpoint);
	if (cause)
		return fault_say(fault, -EINVAL, "\"%.200s\": %s", text, cause);
	*ret = *endpoint;
	return 0;
}

int endpoint_parse(const char *text, struct endpoint *ret, struct fault *fault)
{
	return parse_with(parse_url, text, &(struct endpoint){ 0 }, ret, fault);
}

int endpoint_parse_domain(const char *text, int default_port, struct endpoint *ret, struct fault *fault)
{
	struct endpoint endpoint = { .allows_https = true, .allows_http = true, .port = default_port };

	return parse_with(parse_authority, text, &endpoint, ret, fault);
}

bool endpoint_has_port(const struct endpoint *endpoint, int port)
{
	if (endpoint->port == ENDPOINT_WEB_PORTS)
		return port == 80 || port == 443;
	return endpoint->port == ENDPOINT_ANY_PORT || endpoint->port == port;
}

/* IPv4 and IPv6 are apart: "::/0" holds no IPv4 address. */
bool endpoint_has_address(const struct endpoint *endpoint, const struct address *address)
{
	return endpoint->is_address && address_is_v4(address) == address_is_v4(&endpoint->address) &&
	       address_is_within(address, &endpoint->address, endpoint->bits);
}

bool endpoint_covers(const struct endpoint *endpoint, const char *host, int port)
{
	char normal[HOST_SIZE];
	struct address address;

	if (!endpoint_has_port(endpoint, port) || !host_normalize(host, normal))
		return false;
	if (endpoint->is_address)
		return address_parse(normal, &address) && endpoint_has_address(endpoint, &address);
	return glob_stars_match(endpoint->host, normal);
}

static bool path_matches(const struct endpoint *endpoint, const struct endpoint_request *request)
{
	const char *pattern = endpoint->path;
	char path[ENDPOINT_TARGET_SIZE_MAX + 1];
	size_t size = strlen(pattern);

	if (endpoint->has_git_limit)
		return git_limit_matches(endpoint, request);
	if (!endpoint_decode_path(request->target, path))
		return false;
	if (strchr(pattern, '*'))
		return glob_stars_match(pattern, path);
	return !strncmp(pattern, path, size) &&
	       (!path[size] || path[size] == '/' || pattern[size - 1] == '/');
}

bool endpoint_matches(const struct endpoint *endpoint, const struct endpoint_request *request)
{
	return (request->is_tls ? endpoint->allows_https : endpoint->allows_http) &&
	       endpoint_covers(endpoint, request->host, request->port) &&
	       (!endpoint->methods || (endpoint->methods & method_bit(request->method, strcmp))) &&
	       (!endpoint->path[0] || path_matches(endpoint, request));
}

bool endpoint_is_limited(const struct endpoint *endpoint)
{
	return endpoint->methods || endpoint->path[0];
}
