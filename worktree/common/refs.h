/*
 * Reads refs in git's "files" format, from a folder that may be hostile and in use: no link is followed,
 * nothing blocks, and every size is bounded.
 *
 * A value is 40 hex digits in lower case, "ref: NAME", REF_BROKEN, or "" where there is no such ref.
 * A ref map is a JSON object from names to values. Names need not be UTF-8, so it can't be dumped.
 */
#pragma once

#include <string.h>
#include <sys/stat.h>

#include "base/jsonx.h"
#include "worktree/common/git.h"
#include "worktree/common/safe-file.h"

#define REF_NAME_MAX 1024
#define REF_VALUE_SIZE (REF_NAME_MAX + 8)
#define REF_BROKEN "broken"
#define REFS_MAX 1000000
#define REFS_TEXT_MAX ((size_t)256 << 20)

/* Start with { .fd = the git folder }, which stays the caller's. */
struct refs {
	int fd;
	char *packed; /* the text of packed-refs when last read; NULL if there was none */
	size_t packed_size;
	struct stat packed_stat;
};

void auto_refs_clear(struct refs *refs);

bool ref_name_is_valid(const char *name);

/* The value that the text of a loose ref stands for. */
void ref_parse(const char *text, size_t size, char value[REF_VALUE_SIZE]);

/* The ids before and after, from a line of a reflog. The null id gives "". False if it is malformed. */
bool reflog_parse(const char *line, size_t size, char old[REF_VALUE_SIZE], char value[REF_VALUE_SIZE]);

/* Adds the entries beneath prefix that map lacks. -EBADMSG: text is not that of a packed-refs. */
int refs_parse_packed(const char *text, size_t size, const char *prefix, json_t *map);

/* Brings refs->packed up to date. */
int refs_load_packed(struct refs *refs, struct fault *fault);

/* The start of the line of refs->packed whose name is name, or with ending '/', lies beneath it. Or NULL. */
const char *refs_find_packed(const struct refs *refs, const char *name, char ending);

int refs_get(struct refs *refs, const char *name, char value[REF_VALUE_SIZE], struct fault *fault);

/* Follows symbolic refs as far as git does. last is the name that it ends at; "" if name is not symbolic. */
int refs_resolve(struct refs *refs, const char *name, char last[REF_VALUE_SIZE], char value[REF_VALUE_SIZE],
		 struct fault *fault);

/* Adds every ref beneath prefix, which ends in a slash. One with an invalid name is REF_BROKEN. */
int refs_list(struct refs *refs, const char *prefix, json_t *map, struct fault *fault);

static inline bool text_equal(const char *left, const char *right)
{
	return strcmp(left, right) == 0;
}

/* What follows prefix in text, or NULL. */
static inline const char *text_after(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* Only these are published. */
static inline bool ref_is_branch_or_tag(const char *name)
{
	return text_after(name, "refs/heads/") || text_after(name, "refs/tags/");
}

static inline bool ref_is_direct(const char *value)
{
	return strlen(value) == GIT_OID_HEXSZ && !text_after(value, "ref: ");
}

/* value is direct. */
static inline git_oid ref_oid(const char *value)
{
	git_oid id = { 0 };

	git_oid_fromstr(&id, value);
	return id;
}

#define OID_TEXT(id) git_oid_tostr((char[GIT_OID_HEXSZ + 1]){ 0 }, GIT_OID_HEXSZ + 1, (id))

static inline const char *ref_map_get(const json_t *map, const char *name)
{
	const char *value = json_string_value(json_object_get(map, name));

	return value ? value : "";
}

/* "" removes the entry. */
int ref_map_set(json_t *map, const char *name, const char *value, struct fault *fault);

/* The same, but it first removes the refs that could not exist beside name. */
int ref_map_put(json_t *map, const char *name, const char *value, struct fault *fault);
