#include "worktree/objects/verify.h"

#include <git2/sys/path.h>
#include <stdio.h>
#include <strings.h>
#include <sys/mman.h>

#include "base/io.h"
#include "worktree/common/refs.h"
#include "worktree/layout.h"

#define DIGITS "0123456789"
#define ENTRY_NAME_MAX 4096
#define ATTRIBUTES_LINE_MAX 2047
#define SPECIAL_FILE_MAX ((size_t)16 << 20)

static int refuse(struct fault *fault, const char *cause)
{
	return fault_say(fault, -EBADMSG, "%s", cause);
}

/* Each of these takes a header line from *at, if it is well-formed. The text ends in a NUL. */
static bool take_id(const char **at, const char *key, git_oid *id)
{
	const char *value = text_after(*at, key);

	if (!value || strspn(value, DIGITS "abcdef") != GIT_OID_HEXSZ || value[GIT_OID_HEXSZ] != '\n')
		return false;
	*at = value + GIT_OID_HEXSZ + 1;
	return git_oid_fromstrn(id, value, GIT_OID_HEXSZ) == 0;
}

static bool take_person(const char **at, const char *key)
{
	const char *name = text_after(*at, key);

	if (!name)
		return false;
	const char *next = name + strcspn(name, "<>\n");

	if (next == name || *next != '<' || next[-1] != ' ')
		return false;
	next += 1 + strcspn(next + 1, "<>\n");
	if (!(next = text_after(next, "> ")))
		return false;
	size_t digits = strspn(next, DIGITS);

	if (digits == 0 || digits > 18 || (digits > 1 && *next == '0'))
		return false;
	next += digits;
	if (next[0] != ' ' || (next[1] != '+' && next[1] != '-') || strspn(next + 2, DIGITS) != 4 ||
	    next[6] != '\n')
		return false;
	*at = next + 7;
	return true;
}

static int verify_commit(const char *at, link_visitor *visit, void *data, struct fault *fault)
{
	struct object_link link = { .type = GIT_OBJECT_TREE };

	if (!take_id(&at, "tree ", &link.id))
		return refuse(fault, "it names no tree");
	do {
		if (visit(&link, data, fault) < 0)
			return fault->code;
		link.type = GIT_OBJECT_COMMIT;
	} while (take_id(&at, "parent ", &link.id));
	if (!take_person(&at, "author ") || !take_person(&at, "committer "))
		return refuse(fault, "its parent, author or committer line is malformed");
	return 0;
}

static int verify_tag(const char *at, link_visitor *visit, void *data, struct fault *fault)
{
	struct object_link link = { .type = GIT_OBJECT_INVALID };
	const char *name = NULL;

	if (!take_id(&at, "object ", &link.id))
		return refuse(fault, "it names no object");
	for (git_object_t type = GIT_OBJECT_COMMIT; !name && type <= GIT_OBJECT_TAG; type++) {
		char lines[32];

		snprintf(lines, sizeof(lines), "type %s\ntag ", git_object_type2string(type));
		name = text_after(at, lines);
		link.type = type;
	}
	if (!name || !(at = strchr(name, '\n')))
		return refuse(fault, "its type or tag line is malformed");
	at++;
	/* The oldest tags have no tagger. */
	if (text_after(at, "tagger") && !take_person(&at, "tagger "))
		return refuse(fault, "its tagger line is malformed");
	return visit(&link, data, fault);
}

/* Skips the code points that HFS+ ignores in a name. */
static const char *skip_ignorable(const char *text)
{
	for (const unsigned char *at = (const unsigned char *)text;; at += 3) {
		unsigned tail = at[0] && at[1] ? at[1] << 8 | at[2] : 0;
		bool is_mark = (tail >= 0x808c && tail <= 0x808f) || (tail >= 0x80aa && tail <= 0x80ae) ||
			       (tail >= 0x81aa && tail <= 0x81af);

		if (!(at[0] == 0xe2 && is_mark) && !(at[0] == 0xef && tail == 0xbbbf))
			return (const char *)at;
	}
}

static bool is_git_on_hfs(const char *name)
{
	for (const char *wanted = ".git"; *wanted; wanted++, name++) {
		name = skip_ignorable(name);
		if (strncasecmp(name, wanted, 1) != 0)
			return false;
	}
	/* Git takes bytes that are not UTF-8 for the end of the name. */
	name = skip_ignorable(name);
	return !*name || ((unsigned char)*name >= 0x80 && !jsonx_is_utf8(name, strlen(name)));
}

static bool is_git_on_ntfs(const char *name)
{
	size_t length = strncasecmp(name, ".git", 4) == 0 ? 4 : strncasecmp(name, "git~1", 5) == 0 ? 5 : 0;

	return length > 0 && strchr("\\:", name[length + strspn(name + length, ". ")]);
}

bool verify_name(const char *name)
{
	if (!*name || strlen(name) > ENTRY_NAME_MAX || strchr(name, '/') || text_equal(name, ".") ||
	    text_equal(name, "..") || strcasecmp(name, NESTED_GIT_NAME) == 0 || is_git_on_hfs(name))
		return false;
	for (const char *part = name; part; part = strchr(part, '\\') ? strchr(part, '\\') + 1 : NULL)
		if (is_git_on_ntfs(part))
			return false;
	return true;
}

static bool is_special(const char *name, git_path_gitfile which)
{
	if (*name != '.' && (unsigned char)*name < 0x80 && !strpbrk(name, "~\\"))
		return false;
	for (const char *part = name; part; part = strchr(part, '\\') ? strchr(part, '\\') + 1 : NULL)
		if (git_path_is_gitfile(part, strlen(part), which, GIT_PATH_FS_GENERIC) > 0)
			return true;
	return false;
}

bool verify_is_gitmodules(const char *name)
{
	return is_special(name, GIT_PATH_GITFILE_GITMODULES);
}

bool verify_wants_content(const char *name)
{
	return verify_is_gitmodules(name) || is_special(name, GIT_PATH_GITFILE_GITATTRIBUTES);
}

/* In a tree, a folder's name sorts as if a slash followed it. */
static bool is_in_order(const struct object_link *left, const struct object_link *right)
{
	size_t at = 0;

	while (left->name[at] && left->name[at] == right->name[at])
		at++;
	unsigned char first = left->name[at] ? left->name[at] : left->type == GIT_OBJECT_TREE ? '/' : 0;
	unsigned char second = right->name[at] ? right->name[at] : right->type == GIT_OBJECT_TREE ? '/' : 0;

	return first < second;
}

static int take_entry(const char **at, const char *end, struct object_link *link, struct fault *fault)
{
	static const struct {
		const char *mode;
		git_object_t type;
	} kinds[] = { { "100644 ", GIT_OBJECT_BLOB }, { "40000 ", GIT_OBJECT_TREE },
		      { "100755 ", GIT_OBJECT_BLOB }, { "120000 ", GIT_OBJECT_BLOB },
		      { "100664 ", GIT_OBJECT_BLOB }, { "160000 ", GIT_OBJECT_COMMIT } };

	link->name = NULL;
	for (size_t i = 0; !link->name && i < COUNT_OF(kinds); i++) {
		link->name = text_after(*at, kinds[i].mode);
		link->type = kinds[i].type;
	}
	if (!link->name || (size_t)(end - link->name) < strlen(link->name) + 1 + GIT_OID_RAWSZ) {
		refuse(fault, "an entry is cut short, or has an unknown mode");
		return -EBADMSG;
	}
	const char *id = link->name + strlen(link->name) + 1;

	git_oid_fromraw(&link->id, (const unsigned char *)id);
	if (!verify_name(link->name) || git_oid_is_zero(&link->id) ||
	    (!text_after(*at, "100") && verify_is_gitmodules(link->name)) ||
	    (link->type != GIT_OBJECT_BLOB && verify_wants_content(link->name)))
		return fault_say(fault, -EBADMSG, "it has the forbidden entry \"%.200s\"", link->name);
	*at = id + GIT_OID_RAWSZ;
	return 0;
}

static int verify_tree(const struct object *tree, link_visitor *visit, void *data, struct fault *fault)
{
	AUTO(json_decref) json_t *names = json_object();
	struct object_link link, previous = { 0 };

	for (const char *at = tree->data, *end = at + tree->size; at < end; previous = link) {
		int result = take_entry(&at, end, &link, fault);

		if (result < 0)
			return result;
		if (json_object_get(names, link.name) || (previous.name && !is_in_order(&previous, &link)))
			return fault_say(fault, -EBADMSG, "\"%.200s\" is repeated or out of order",
					 link.name);
		if (json_object_set_new_nocheck(names, link.name, json_null()) < 0)
			return fault_set(fault, -ENOMEM, "read a tree");
		if (link.type != GIT_OBJECT_COMMIT && visit(&link, data, fault) < 0)
			return fault->code;
	}
	return 0;
}

int verify_list_submodules(const struct object *tree, link_visitor *visit, void *data, struct fault *fault)
{
	if (!memmem(tree->data, tree->size, "160000 ", 7))
		return 0;
	for (const char *at = tree->data, *end = at + tree->size; at < end;) {
		struct object_link link;
		int result = take_entry(&at, end, &link, fault);

		if (result < 0 ||
		    (link.type == GIT_OBJECT_COMMIT && (result = visit(&link, data, fault)) < 0))
			return result;
	}
	return 0;
}

int verify_object(const struct object *object, link_visitor *visit, void *data, struct fault *fault)
{
	if (object->type == GIT_OBJECT_BLOB)
		return 0;
	if (object->size > STRUCTURE_SIZE_MAX)
		return fault_say(fault, -EBADMSG, "it is larger than %zu MiB", STRUCTURE_SIZE_MAX >> 20);
	if (object->type == GIT_OBJECT_TREE)
		return verify_tree(object, visit, data, fault);
	if (strlen(object->data) != object->size)
		return refuse(fault, "it holds a NUL");
	if (!strstr(object->data, "\n\n") && (object->size == 0 || object->data[object->size - 1] != '\n'))
		return refuse(fault, "its header has no end");
	return (object->type == GIT_OBJECT_COMMIT ? verify_commit : verify_tag)(object->data, visit, data,
										fault);
}

static bool climbs(const char *name, size_t length)
{
	for (size_t at = 0; at + 2 <= length; at++)
		if ((at == 0 || strchr("/\\", name[at - 1])) && name[at] == '.' && name[at + 1] == '.' &&
		    (at + 2 == length || strchr("/\\", name[at + 2])))
			return true;
	return false;
}

static bool is_safe_url(const char *url)
{
	const char *rest = url, *host = strstr(url, "://");

	if (*url == '-' || strchr(url, '\n') || strcasestr(url, "%0a"))
		return false;
	while (rest[0] == '.' && strspn(rest, ".") <= 2 && strspn(rest + strspn(rest, "."), "/\\") > 0)
		rest += strspn(rest, ".") + 1;
	if (rest != url)
		return *rest != ':' && *rest != '/';
	if (!text_after(url, "http") && !text_after(url, "ftp"))
		return true;
	if (!host)
		return !strstr(url, "::");
	host += 3;
	const char *user_end = memchr(host, '@', strcspn(host, "/?#"));

	return host[-4] != ':' && !strchr("/?#:", user_end ? user_end[1] : *host);
}

static int check_submodule(const git_config_entry *entry, void *data)
{
	const char *name = text_after(entry->name, "submodule."), *key = name ? strrchr(name, '.') : NULL;
	const char *value = entry->value ? entry->value : "";

	(void)data;
	if (!key)
		return 0;
	return key == name || climbs(name, key - name) || (text_equal(key, ".url") && !is_safe_url(value)) ||
	       (text_equal(key, ".path") && *value == '-') || (text_equal(key, ".update") && *value == '!');
}

static int verify_modules(const struct object *blob, struct fault *fault)
{
	AUTO(close) int fd = errno_result(memfd_create("gitmodules", MFD_CLOEXEC));
	AUTO(git_config_free) git_config *config = NULL;
	int result = fd < 0 ? fd : io_write_all(fd, blob->data, blob->size);
	char path[32];

	if (result < 0)
		return fault_set(fault, result, "copy it");
	/* libgit2 would open whatever it names. */
	for (const char *at = blob->data; (at = memchr(at, '[', blob->data + blob->size - at)); at++)
		if (strncasecmp(at + 1 + strspn(at + 1, " \t"), "include", 7) == 0)
			return refuse(fault, "it includes another file");
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	if (git_config_open_ondisk(&config, path) < 0)
		return refuse(fault, "it can't be parsed");
	if (git_config_foreach(config, check_submodule, NULL) != 0)
		return refuse(fault, "a submodule has a name, path, url or update command that git refuses");
	return 0;
}

int verify_content(const char *name, const struct object *blob, struct fault *fault)
{
	if (blob->size > SPECIAL_FILE_MAX)
		return fault_say(fault, -EBADMSG, "it is larger than %zu MiB", SPECIAL_FILE_MAX >> 20);
	if (verify_is_gitmodules(name))
		return verify_modules(blob, fault);
	for (const char *line = blob->data; *line; line += *line == '\n') {
		size_t length = strcspn(line, "\n");

		if (length > ATTRIBUTES_LINE_MAX)
			return refuse(fault, "it has a line that is too long for git");
		line += length;
	}
	return 0;
}

int verify_type(const git_oid *id, git_object_t type, git_object_t wanted, struct fault *fault)
{
	if (wanted == GIT_OBJECT_ANY || wanted == type)
		return 0;
	return fault_say(fault, -EBADMSG, "object %s is a %s, where a %s is needed", OID_TEXT(id),
			 git_object_type2string(type), git_object_type2string(wanted));
}
