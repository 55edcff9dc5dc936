/* What the client prints. Text from users or the volume can't drive a terminal. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

#include "api/common/text.h"
#include "base/fault.h"

/* One line on standard error, after "workfs: ". */
PRINTF_LIKE(1) void print_notice(const char *format, ...);

/* A notice, and with as_json also {"error": ...} on standard output. */
void print_fault(const struct fault *fault, bool as_json);

void print_value(const json_t *value, size_t limit);
void print_json(const json_t *value);

/* Prints format and a newline, with each {KEY} replaced by that member of object. */
void print_sentence(const char *format, const json_t *object);

/* A sentence, or a notice, for each item of an array. */
void print_sentences(const char *format, const json_t *objects);
void print_notices(const json_t *texts);

/* A line for each member that is not null or empty; members of objects and arrays are indented beneath. */
void print_fields(const json_t *object);

struct column {
	const char *title, *key;
};

/* Prints an array of objects. columns ends with a zeroed one. A column that no row has is left out. */
void print_table(const struct column *columns, const json_t *rows);
