/*
 * A file that holds one JSON object, as people and other tools save it.
 *
 * jansson does the parsing. This keeps the text as well, so that an error can name its
 * line, and a change to one key leaves every other byte as it was.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/fault.h"

#define JSONFILE_SIZE_MAX ((size_t)1 << 20)
#define JSONFILE_DEPTH_MAX 64

struct jsonfile {
	char *name; /* for messages */
	char *text; /* with its byte order mark, if it had one */
	size_t size;
	size_t root; /* the offset of the opening brace */
};

/* A place in an object. Offsets count bytes of the file's text. */
struct jsonfile_member {
	json_t *key, *value; /* owned. Every number in value is a real; jsonfile_exact keeps integers. */
	size_t key_start, start, end;
};

/* -EINVAL, with name, line and cause, unless text is UTF-8 and one object with no repeated key. */
int jsonfile_parse(const char *name, const char *text, size_t size, struct jsonfile **ret,
		   struct fault *fault);

/* The same for an open file. Refuses all but regular files, so open it with O_NONBLOCK. */
int jsonfile_read(int fd, const char *name, struct jsonfile **ret, struct fault *fault);

/*
 * The same for a file of the config folder. Links are followed: a Kubernetes ConfigMap is made of them. *ret
 * is NULL if there is no such file. A link to nothing is an error: a policy that went missing must not read
 * as none.
 */
int jsonfile_load(const char *dir, const char *name, struct jsonfile **ret, struct fault *fault);

void jsonfile_free(struct jsonfile *file);
DEFINE_AUTO(jsonfile, jsonfile_free)

/* The place before the first member of the object, or first element of the array, that opens at offset. */
static inline struct jsonfile_member jsonfile_enter(size_t offset)
{
	return (struct jsonfile_member){ .end = offset + 1 };
}

/* Each steps forward. 1: done; 0: that was the last, and the offsets are unchanged; -ENOMEM. */
int jsonfile_next(const struct jsonfile *file, struct jsonfile_member *member);
int jsonfile_next_element(const struct jsonfile *file, struct jsonfile_member *member);

void auto_jsonfile_member_clear(struct jsonfile_member *member);

/* A new reference to the member's value. One that holds an integer past 64 bits becomes a string of its text.
 */
json_t *jsonfile_exact(const struct jsonfile *file, const struct jsonfile_member *member);

/* Sets a key of the outermost object, in its place or else at the end. On failure, file is unchanged. */
int jsonfile_set(struct jsonfile *file, const char *key, const json_t *value, struct fault *fault);

/* Starts a fault with the file's name and the line of offset. Returns -EINVAL. */
PRINTF_LIKE(4)
int jsonfile_refuse(const struct jsonfile *file, size_t offset, struct fault *fault, const char *format, ...);
