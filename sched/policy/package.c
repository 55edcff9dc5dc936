#include "sched/policy/package.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define NAME_CHARACTERS ALPHANUMERIC "-_."
#define BLANKS " \t\r\n\v\f"

void package_normalize(enum ecosystem ecosystem, const char *name, size_t size, char out[PACKAGE_NAME_MAX])
{
	size_t used = 0;

	for (size_t i = 0; i < size && used < PACKAGE_NAME_MAX - 1; i++) {
		if (ecosystem == ECOSYSTEM_NPM || !strchr("-_.", name[i]))
			out[used++] = (char)tolower((unsigned char)name[i]);
		else if (used == 0 || out[used - 1] != '-')
			out[used++] = '-';
	}
	out[used] = 0;
}

static bool has_prefix(const char *text, const char *prefix)
{
	return !strncasecmp(text, prefix, strlen(prefix));
}

static bool is_url(const char *text)
{
	return has_prefix(text + strspn(text, ALPHANUMERIC "+-."), "://") || has_prefix(text, "file:") ||
	       has_prefix(text, "git+");
}

/* The size of the archive's ending that the text has, or 0. */
static size_t archive_suffix(const char *text, size_t size)
{
	static const char *const suffixes[] = { ".whl", ".tar.gz", ".tgz", ".zip", ".tar.bz2",
						".tbz", ".tar.xz", ".txz", ".tar", ".conda" };

	for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
		size_t length = strlen(suffixes[i]);

		if (size > length && has_prefix(text + size - length, suffixes[i]))
			return length;
	}
	return 0;
}

/* NAME-VERSION...: the version is the first field with a digit in front that isn't like "2to3" or "3d". */
static void name_from_file(enum ecosystem ecosystem, const char *path, size_t size, char *out)
{
	const char *slash = memrchr(path, '/', size), *name = slash ? slash + 1 : path;
	size_t suffix = archive_suffix(name, size - (size_t)(name - path));
	const char *end = path + size - suffix, *dash = name;
	bool is_wheel = has_prefix(end, ".whl");

	if (!suffix)
		return;
	while ((dash = memchr(dash, '-', (size_t)(end - dash)))) {
		size_t digits = strspn(dash + 1, "0123456789");

		if (is_wheel || (digits > 0 && dash[1 + digits] == '.'))
			break;
		dash++;
	}
	package_normalize(ecosystem, name, (size_t)((dash ?: end) - name), out);
}

static void read_url(enum ecosystem ecosystem, const char *text, size_t size, struct package *package)
{
	struct remote remote;
	char *authority, *revision;

	package->is_git = has_prefix(text, "git+") || has_prefix(text, "git://");
	if (size >= 4 && has_prefix(text, "git+")) {
		text += 4;
		size -= 4;
	}
	snprintf(package->url, sizeof(package->url), "%.*s", (int)size, text);
	*strchrnul(package->url, '#') = 0;
	authority = strstr(package->url, "://");
	revision = strrchr(strchrnul(authority ? authority + 3 : package->url, '/'), '@');
	if (package->is_git && revision && ecosystem == ECOSYSTEM_PIP)
		*revision = 0;
	if (remote_parse(package->url, &remote) == REMOTE_NETWORK)
		name_from_file(ecosystem, remote.path, strlen(remote.path), package->names[1]);
	else
		name_from_file(ecosystem, package->url, strlen(package->url), package->names[1]);
	if (has_prefix(package->url, "file:"))
		package->url[0] = 0;
}

static void read_pip_url(const char *text, struct package *package)
{
	const char *egg = strstr(text, "#egg=") ?: strstr(text, "&egg=");

	if (egg && !package->names[0][0])
		package_normalize(ECOSYSTEM_PIP, egg + 5, strspn(egg + 5, NAME_CHARACTERS),
				  package->names[0]);
	read_url(ECOSYSTEM_PIP, text, strcspn(text, BLANKS), package);
}

static void parse_pip(const char *text, struct package *package)
{
	size_t name = strspn(text, NAME_CHARACTERS), path = strcspn(text, "[;");
	const char *rest = text + name + strspn(text + name, BLANKS);

	if (is_url(text)) {
		read_pip_url(text, package);
		return;
	}
	while (path > 0 && strchr(BLANKS, text[path - 1]))
		path--;
	name_from_file(ECOSYSTEM_PIP, text, path, package->names[1]);
	if (text[name] == '/' || !isalnum((unsigned char)text[0]) || archive_suffix(text, name))
		return;
	package_normalize(ECOSYSTEM_PIP, text, name, package->names[0]);
	if (*rest == '[')
		rest = strchrnul(rest, ']');
	rest += strspn(rest, "]" BLANKS);
	if (*rest == '@' && is_url(rest + 1 + strspn(rest + 1, BLANKS)))
		read_pip_url(rest + 1 + strspn(rest + 1, BLANKS), package);
}

/* The size of the "name" or "@scope/name" that text starts with, before its end or "@"; else 0. */
static size_t npm_name_size(const char *text)
{
	size_t size = text[0] == '@' ? 1 + strspn(text + 1, NAME_CHARACTERS) : 0;

	if (text[0] == '.' || (size > 0 && text[size++] != '/'))
		return 0;
	size += strspn(text + size, NAME_CHARACTERS);
	return (!text[size] || text[size] == '@') && !archive_suffix(text, size) ? size : 0;
}

/* "github:user/repo", its like, and "user/repo". */
static bool read_npm_shorthand(const char *text, struct package *package)
{
	static const char *const hosts[][2] = { { "github:", "github.com" },
						{ "gitlab:", "gitlab.com" },
						{ "bitbucket:", "bitbucket.org" },
						{ "gist:", "gist.github.com" } };
	size_t user = strspn(text, NAME_CHARACTERS), size = strcspn(text, "#");
	const char *host = NULL;

	if (user > 0 && text[0] != '.' && text[user] == '/' && size > user + 1 &&
	    user + 1 + strspn(text + user + 1, NAME_CHARACTERS) == size && !archive_suffix(text, size))
		host = hosts[0][1];
	for (size_t i = 0; !host && i < COUNT_OF(hosts); i++) {
		if (has_prefix(text, hosts[i][0])) {
			host = hosts[i][1];
			text += strlen(hosts[i][0]);
		}
	}
	if (host)
		snprintf(package->url, sizeof(package->url), "https://%s/%.*s", host, (int)strcspn(text, "#"),
			 text);
	package->is_git = host;
	return host;
}

static void parse_npm(const char *text, struct package *package)
{
	size_t size = npm_name_size(text);
	bool is_scp = size > 0 && text[size] &&
		      text[size + 1 + strspn(text + size + 1, NAME_CHARACTERS)] == ':' &&
		      text[size + strcspn(text + size, ".:")] == '.';

	if (is_scp) {
		read_url(ECOSYSTEM_NPM, text, strlen(text), package);
		package->is_git = true;
		return;
	}
	package_normalize(ECOSYSTEM_NPM, text, size, package->names[0]);
	text += size + (size > 0 && text[size] == '@');
	if (has_prefix(text, "npm:"))
		package_normalize(ECOSYSTEM_NPM, text + 4, npm_name_size(text + 4), package->names[1]);
	else if (is_url(text))
		read_url(ECOSYSTEM_NPM, text, strlen(text), package);
	else if (!read_npm_shorthand(text, package))
		name_from_file(ECOSYSTEM_NPM, text, strlen(text), package->names[1]);
}

/* [CHANNEL::]NAME[VERSION], or an archive. */
static void parse_conda(const char *text, struct package *package)
{
	const char *colons = strstr(text, "::"), *name = colons ? colons + 2 : text;

	if (is_url(text))
		read_url(ECOSYSTEM_CONDA, text, colons ? (size_t)(colons - text) : strlen(text), package);
	else
		name_from_file(ECOSYSTEM_CONDA, text, strlen(text), package->names[1]);
	if (colons || !is_url(text))
		package_normalize(ECOSYSTEM_CONDA, name, strspn(name, NAME_CHARACTERS), package->names[0]);
}

void package_parse(enum ecosystem ecosystem, const char *text, struct package *ret)
{
	*ret = (struct package){ 0 };
	text += strspn(text, BLANKS);
	if (ecosystem == ECOSYSTEM_PIP)
		parse_pip(text, ret);
	else if (ecosystem == ECOSYSTEM_NPM)
		parse_npm(text, ret);
	else if (ecosystem == ECOSYSTEM_CONDA)
		parse_conda(text, ret);
}
