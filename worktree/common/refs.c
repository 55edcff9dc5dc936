#include "worktree/common/refs.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"

#define DEPTH_MAX 64
#define SYMBOLIC_DEPTH_MAX 5

void auto_refs_clear(struct refs *refs)
{
	free(TAKE(refs->packed));
	refs->packed_size = 0;
}

bool ref_name_is_valid(const char *name)
{
	size_t length = strlen(name);

	if (length >= REF_NAME_MAX || !text_after(name, "refs/") || strchr("/.", name[length - 1]))
		return false;
	for (const char *at = name; *at; at++) {
		if ((unsigned char)*at <= ' ' || strchr("\x7f~^:?*[\\", *at))
			return false;
		if (*at == '.' && (at[1] == '.' || text_equal(at, ".lock") || text_after(at, ".lock/")))
			return false;
		if ((*at == '/' && (at[1] == '/' || at[1] == '.')) || (*at == '@' && at[1] == '{'))
			return false;
	}
	return true;
}

static bool parse_hex(const char *text, char *value)
{
	for (int i = 0; i < GIT_OID_HEXSZ; i++) {
		if (!isxdigit((unsigned char)text[i]))
			return false;
		value[i] = (char)tolower((unsigned char)text[i]);
	}
	value[GIT_OID_HEXSZ] = 0;
	return strspn(value, "0") < GIT_OID_HEXSZ;
}

void ref_parse(const char *text, size_t size, char value[REF_VALUE_SIZE])
{
	while (size > 0 && isspace((unsigned char)text[size - 1]))
		size--;
	/* Git ignores what follows a space. */
	if ((size == GIT_OID_HEXSZ ||
	     (size > GIT_OID_HEXSZ && isspace((unsigned char)text[GIT_OID_HEXSZ]))) &&
	    parse_hex(text, value))
		return;
	if (size > 4 && size < REF_NAME_MAX && memcmp(text, "ref:", 4) == 0 && !memchr(text, 0, size)) {
		size_t start = 4;

		while (isspace((unsigned char)text[start]))
			start++;
		snprintf(value, REF_VALUE_SIZE, "ref: %.*s", (int)(size - start), text + start);
		if (ref_name_is_valid(value + 5))
			return;
	}
	snprintf(value, REF_VALUE_SIZE, REF_BROKEN);
}

static bool parse_logged_id(const char *text, char *value)
{
	*value = 0;
	return text[GIT_OID_HEXSZ] == ' ' && (strspn(text, "0") == GIT_OID_HEXSZ || parse_hex(text, value));
}

bool reflog_parse(const char *line, size_t size, char old[REF_VALUE_SIZE], char value[REF_VALUE_SIZE])
{
	return size > (size_t)2 * (GIT_OID_HEXSZ + 1) && parse_logged_id(line, old) &&
	       parse_logged_id(line + GIT_OID_HEXSZ + 1, value);
}

int ref_map_set(json_t *map, const char *name, const char *value, struct fault *fault)
{
	if (!*value)
		json_object_del(map, name);
	else if (json_object_set_new_nocheck(map, name, json_string_nocheck(value)) < 0)
		return fault_set(fault, -ENOMEM, "list refs");
	return 0;
}

int ref_map_put(json_t *map, const char *name, const char *value, struct fault *fault)
{
	const char *other;
	json_t *unused;
	void *next;

	if (json_object_get(map, name))
		return ref_map_set(map, name, value, fault);
	json_object_foreach_safe (map, next, other, unused) {
		const char *rest = text_after(other, name) ?: text_after(name, other);

		if (rest && *rest == '/')
			json_object_del(map, other);
	}
	return ref_map_set(map, name, value, fault);
}

static int parse_packed_line(const char *line, size_t size, const char *prefix, json_t *map)
{
	char name[REF_NAME_MAX + 1], value[GIT_OID_HEXSZ + 1];

	if (size > 0 && (*line == '#' || *line == '^'))
		return 0;
	if (size < GIT_OID_HEXSZ + 2 || line[GIT_OID_HEXSZ] != ' ' || memchr(line, 0, size))
		return -EBADMSG;
	size_t length = size - GIT_OID_HEXSZ - 1 < REF_NAME_MAX ? size - GIT_OID_HEXSZ - 1 : REF_NAME_MAX;

	memcpy(name, line + GIT_OID_HEXSZ + 1, length);
	name[length] = 0;
	if (!text_after(name, prefix) || json_object_get(map, name))
		return 0;
	if (!parse_hex(line, value))
		return -EBADMSG;
	if (json_object_size(map) >= REFS_MAX)
		return -E2BIG;
	json_t *entry = json_string_nocheck(ref_name_is_valid(name) ? value : REF_BROKEN);

	return json_object_set_new_nocheck(map, name, entry) < 0 ? -ENOMEM : 0;
}

int refs_parse_packed(const char *text, size_t size, const char *prefix, json_t *map)
{
	for (size_t at = 0; at < size;) {
		const char *end = memchr(text + at, '\n', size - at);
		int result = end ? parse_packed_line(text + at, end - text - at, prefix, map) : -EBADMSG;

		if (result < 0)
			return result;
		at = end - text + 1;
	}
	return 0;
}

static bool is_same_file(const struct stat *left, const struct stat *right)
{
	return left->st_ino == right->st_ino && left->st_size == right->st_size &&
	       left->st_ctim.tv_sec == right->st_ctim.tv_sec &&
	       left->st_ctim.tv_nsec == right->st_ctim.tv_nsec;
}

int refs_load_packed(struct refs *refs, struct fault *fault)
{
	/* Opening it, unlike stat, makes a network filesystem ask its server. */
	AUTO(close) int fd = open_beneath(refs->fd, "packed-refs", O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
	struct stat status;

	if (refs->packed && fd >= 0 && fstat(fd, &status) == 0 && is_same_file(&status, &refs->packed_stat))
		return 0;
	auto_refs_clear(refs);
	int result = safe_read_stat(refs->fd, "packed-refs", REFS_TEXT_MAX, &refs->packed, &refs->packed_size,
				    &refs->packed_stat);

	if (result == -EINVAL || result == -ELOOP || result == -EISDIR)
		return fault_say(fault, -EBADMSG, "\"packed-refs\" is not a regular file");
	if (result < 0 && result != -ENOENT)
		return fault_set(fault, result, "read \"packed-refs\"");
	return 0;
}

const char *refs_find_packed(const struct refs *refs, const char *name, char ending)
{
	char needle[REF_NAME_MAX + 3];
	int length = snprintf(needle, sizeof(needle), " %s%c", name, ending);

	if (refs->packed_size <= GIT_OID_HEXSZ || length >= (int)sizeof(needle))
		return NULL;
	const char *found =
		memmem(refs->packed + GIT_OID_HEXSZ, refs->packed_size - GIT_OID_HEXSZ, needle, length);

	return found ? found - GIT_OID_HEXSZ : NULL;
}

/* With core.preferSymlinkRefs, git writes a symbolic ref as a link whose text is the other ref's name. */
static void read_link(int dir_fd, const char *name, char value[REF_VALUE_SIZE])
{
	AUTO(close) int fd = open_beneath(dir_fd, name, O_PATH | O_NOFOLLOW, 0);
	char text[REF_VALUE_SIZE] = "ref:";
	ssize_t size = fd < 0 ? -1 : readlinkat(fd, "", text + 4, sizeof(text) - 4);

	ref_parse(text, size < 0 ? 0 : size + 4, value);
}

/* -EISDIR is left for the caller. */
static int read_loose(int dir_fd, const char *name, char value[REF_VALUE_SIZE])
{
	AUTO(free) char *text = NULL;
	size_t size = 0;
	int result = safe_read_stat(dir_fd, name, REF_VALUE_SIZE, &text, &size, NULL);

	*value = 0;
	if (result >= 0)
		ref_parse(text, size, value);
	else if (result == -ELOOP)
		read_link(dir_fd, name, value);
	else if (result == -EINVAL || result == -EFBIG || result == -EACCES)
		snprintf(value, REF_VALUE_SIZE, REF_BROKEN);
	else if (result != -ENOENT && result != -ENOTDIR && result != -ENAMETOOLONG)
		return result;
	return 0;
}

/* Here and in refs_list, loose refs come first: git pack-refs removes one only after it has packed it. */
int refs_get(struct refs *refs, const char *name, char value[REF_VALUE_SIZE], struct fault *fault)
{
	int result = read_loose(refs->fd, name, value);

	if (result < 0 && result != -EISDIR)
		return fault_set(fault, result, "read \"%s\"", name);
	if (*value || !text_after(name, "refs/"))
		return 0;
	if (refs_load_packed(refs, fault) < 0)
		return fault->code;
	const char *line = refs_find_packed(refs, name, '\n');

	if (line)
		ref_parse(line, GIT_OID_HEXSZ, value);
	return 0;
}

int refs_resolve(struct refs *refs, const char *name, char last[REF_VALUE_SIZE], char value[REF_VALUE_SIZE],
		 struct fault *fault)
{
	int result = refs_get(refs, name, value, fault);

	*last = 0;
	for (int depth = 0; result >= 0 && depth < SYMBOLIC_DEPTH_MAX && text_after(value, "ref: ");
	     depth++) {
		snprintf(last, REF_VALUE_SIZE, "%s", value + 5);
		result = refs_get(refs, last, value, fault);
	}
	return result;
}

static int list_loose(int git_fd, const char *prefix, int depth, long *budget, json_t *map,
		      struct fault *fault)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(git_fd, prefix);
	struct dirent *entry;
	int listed;

	if (!dir && (errno == ENOENT || errno == ENOTDIR || errno == ELOOP))
		return 0;
	if (!dir)
		return fault_set(fault, errno_result(-1), "open \"%s\"", prefix);
	while ((listed = dir_next(dir, &entry)) > 0) {
		char name[REF_NAME_MAX + NAME_MAX + 2], value[REF_VALUE_SIZE];
		int length = snprintf(name, sizeof(name) - 1, "%s%s", prefix, entry->d_name);

		if (--*budget < 0)
			return fault_say(fault, -E2BIG, "there are more than %d refs", REFS_MAX);
		if (entry->d_name[0] == '.' || text_equal(name + length - 5, ".lock"))
			continue;
		int result = read_loose(dirfd(dir), entry->d_name, value);

		if (result == -EISDIR && depth < DEPTH_MAX && length < REF_NAME_MAX) {
			memcpy(name + length, "/", 2);
			result = list_loose(git_fd, name, depth + 1, budget, map, fault);
		} else if (result < 0 && result != -EISDIR) {
			fault_set(fault, result, "read \"%s\"", name);
		} else if (result < 0 || *value) {
			result = ref_map_set(map, name,
					     *value && ref_name_is_valid(name) ? value : REF_BROKEN, fault);
		}
		if (result < 0)
			return result;
	}
	return listed < 0 ? fault_set(fault, listed, "list \"%s\"", prefix) : 0;
}

int refs_list(struct refs *refs, const char *prefix, json_t *map, struct fault *fault)
{
	long budget = REFS_MAX;

	if (list_loose(refs->fd, prefix, 0, &budget, map, fault) < 0 || refs_load_packed(refs, fault) < 0)
		return fault->code;
	int result = refs_parse_packed(refs->packed, refs->packed_size, prefix, map);

	if (result == -E2BIG)
		return fault_say(fault, result, "there are more than %d refs", REFS_MAX);
	return result < 0 ? fault_set(fault, result, "read \"packed-refs\"") : 0;
}
