/* Makes any bytes safe to show, and reads the members of an operation's result. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <string.h>

/*
 * A malloc'd copy that is safe on one line of a terminal: control characters, those that reorder or break
 * lines, and bytes that are not UTF-8 become \n, \t or \xNN. With more than limit characters, it ends in
 * "...".
 */
char *text_escape(const char *data, size_t size, size_t limit);

/* The same for a JSON value: a string or jsonx_bytes as its text, null as "-", and others as JSON. */
char *text_of(const json_t *value, size_t limit);

/* The same for the whole of a path, by its member KEY_bytes if it has that. */
char *text_of_path(const json_t *object, const char *key);

#define TEXT_WHOLE ((size_t)-1)

/* The two arguments for "%lld file%s". */
#define COUNTED(count) (long long)(count), (count) == 1 ? "" : "s"

/* size, less a last UTF-8 character that more bytes might complete. */
size_t text_whole_size(const char *bytes, size_t size);

/* 0 unless the member is an integer. */
static inline json_int_t number_at(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

/* NULL unless the member is a string without a NUL. */
static inline const char *string_or_null(const json_t *object, const char *key)
{
	const json_t *value = json_object_get(object, key);
	const char *text = json_string_value(value);

	return text && strlen(text) == json_string_length(value) ? text : NULL;
}

static inline const char *string_at(const json_t *object, const char *key)
{
	return string_or_null(object, key) ?: "";
}

static inline bool string_is(const json_t *object, const char *key, const char *text)
{
	return strcmp(string_at(object, key), text) == 0;
}
