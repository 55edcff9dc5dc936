#include "tools/client/print.h"

#include <stdarg.h>
#include <stdbool.h>
#include <string.h>

#include "base/jsonx.h"

#define COLUMNS_MAX 8
#define LABEL_LIMIT 40
#define CELL_LIMIT 200
#define NOTICE_SIZE 2048

/* In characters, which is right for all but wide and combining ones. */
static int text_width(const char *text)
{
	int width = 0;

	for (; text && *text; text++)
		width += (*text & 0xc0) != 0x80;
	return width;
}

static void print_padded(const char *text, int width)
{
	int used = text_width(text);

	printf("%s%*s", text ? text : "?", width > used ? width - used : 0, "");
}

/* Unlike log_line, it gives up when a signal interrupts it, so a stalled reader can't hold a canceled client.
 */
void print_notice(const char *format, ...)
{
	AUTO(free) char *safe = NULL;
	char text[NOTICE_SIZE];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	safe = text_escape(text, strlen(text), TEXT_WHOLE);
	fprintf(stderr, "workfs: %s\n", safe ? safe : "out of memory");
}

void print_value(const json_t *value, size_t limit)
{
	AUTO(free) char *text = text_of(value, limit);

	print_padded(text, 0);
}

void print_json(const json_t *value)
{
	json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
	putchar('\n');
}

void print_sentence(const char *format, const json_t *object)
{
	for (; *format; format++) {
		if (*format == '{') {
			size_t size = strcspn(++format, "}");

			print_value(json_object_getn(object, format, size), TEXT_WHOLE);
			format += size;
		} else {
			putchar(*format);
		}
	}
	putchar('\n');
}

void print_sentences(const char *format, const json_t *objects)
{
	for (size_t i = 0; i < json_array_size(objects); i++)
		print_sentence(format, json_array_get(objects, i));
}

void print_notices(const json_t *texts)
{
	for (size_t i = 0; i < json_array_size(texts); i++)
		print_notice("%s", json_string_value(json_array_get(texts, i)));
}

static bool value_is_empty(const json_t *value)
{
	return json_is_null(value) || (json_is_array(value) && json_array_size(value) == 0) ||
	       (json_is_object(value) && json_object_size(value) == 0);
}

static bool value_is_nested(const json_t *value)
{
	return json_is_object(value) && !json_object_get(value, "hex");
}

static void print_field(const char *key, const json_t *value, int indent, int width)
{
	AUTO(free) char *label = text_escape(key, strlen(key), LABEL_LIMIT);
	size_t lines = json_is_array(value) ? json_array_size(value) : 1;

	for (size_t i = 0; i < lines; i++) {
		printf("%*s", indent, "");
		print_padded(i == 0 ? label : "", width + 2);
		print_value(json_is_array(value) ? json_array_get(value, i) : value, TEXT_WHOLE);
		putchar('\n');
	}
}

/* jansson bounds the depth of what it parses, and so this recursion. */
static void print_members(const json_t *object, int indent)
{
	const char *key;
	json_t *value;
	int width = 0;

	json_object_foreach ((json_t *)object, key, value) {
		if (!value_is_empty(value) && text_width(key) > width && text_width(key) <= LABEL_LIMIT)
			width = text_width(key);
	}
	json_object_foreach ((json_t *)object, key, value) {
		if (value_is_empty(value))
			continue;
		if (value_is_nested(value)) {
			AUTO(free) char *label = text_escape(key, strlen(key), LABEL_LIMIT);

			printf("%*s%s\n", indent, "", label ? label : "?");
			print_members(value, indent + 2);
		} else {
			print_field(key, value, indent, width);
		}
	}
}

void print_fields(const json_t *object)
{
	print_members(object, 0);
}

/* 0 if no row has it. */
static int column_width(const struct column *column, const json_t *rows)
{
	int width = 0;

	for (size_t i = 0; i < json_array_size(rows); i++) {
		const json_t *value = json_object_get(json_array_get(rows, i), column->key);
		AUTO(free) char *text = value ? text_of(value, CELL_LIMIT) : NULL;

		if (value && text_width(column->title) > width)
			width = text_width(column->title);
		if (text_width(text) > width)
			width = text_width(text);
	}
	return width;
}

/* A NULL row prints the titles. */
static void print_row(const struct column *columns, const int *widths, size_t count, const json_t *row)
{
	for (size_t i = 0; i < count; i++) {
		bool last = i + 1 == count;
		AUTO(free) char *text = NULL;

		if (widths[i] == 0)
			continue;
		if (row)
			text = text_of(json_object_get(row, columns[i].key), last ? TEXT_WHOLE : CELL_LIMIT);
		print_padded(row ? text : columns[i].title, last ? 0 : widths[i] + 2);
	}
	putchar('\n');
}

void print_table(const struct column *columns, const json_t *rows)
{
	int widths[COLUMNS_MAX];
	size_t count = 0;

	for (size_t i = 0; i < COLUMNS_MAX && columns[i].title; i++) {
		widths[i] = column_width(&columns[i], rows);
		if (widths[i] > 0)
			count = i + 1;
	}
	if (count == 0)
		return;
	print_row(columns, widths, count, NULL);
	for (size_t i = 0; i < json_array_size(rows); i++)
		print_row(columns, widths, count, json_array_get(rows, i));
}

void print_fault(const struct fault *fault, bool as_json)
{
	AUTO(json_decref) json_t *report = NULL;

	print_notice("%s", FAULT_MESSAGE(fault));
	if (!as_json)
		return;
	report = json_pack("{s:o}", "error", jsonx_fault(fault));
	print_json(report);
}
