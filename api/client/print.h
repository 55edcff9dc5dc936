/* What the client prints. Text from users or the volume can't drive a terminal. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#include "base/fault.h"

/*
 * A malloc'd copy that is safe on one line of a terminal: control characters, those that reorder or break
 * lines, and bytes that are not UTF-8 become \n, \t or \xNN. With more than limit characters, it ends in
 * "...".
 */
char *text_escape(const char *data, size_t size, size_t limit);

/* The same for a JSON value: a string or jsonx_bytes as its text, null as "-", and others as JSON. */
char *text_of(const json_t *value, size_t limit);

#define TEXT_WHOLE ((size_t)-1)

static inline const char *string_at(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

/* One line on standard error, after "workfs: ". */
PRINTF_LIKE(1) void print_notice(const char *format, ...);

/* A notice, and with as_json also {"error": ...} on standard output. */
void print_fault(const struct fault *fault, bool as_json);

void print_value(const json_t *value, size_t limit);
void print_json(const json_t *value);

/* Prints format and a newline, with each {KEY} replaced by that member of object. */
void print_sentence(const char *format, const json_t *object);

/* A line for each member that is not null or empty; members of objects and arrays are indented beneath. */
void print_fields(const json_t *object);

struct column {
	const char *title, *key;
};

/* Prints an array of objects. columns ends with a zeroed one. A column that no row has is left out. */
void print_table(const struct column *columns, const json_t *rows);
