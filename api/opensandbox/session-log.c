#include "api/opensandbox/session-log.h"

#include <stdio.h>
#include <string.h>

#include "api/common/prelude.h"
#include "base/jsonx.h"

static void value_unescape(char *text)
{
	char *out = text;

	for (; *text; text++, out++) {
		bool is_break = text_starts_with(text, "%0A"), is_percent = text_starts_with(text, "%25");

		*out = *text;
		if (is_break)
			*out = '\n';
		if (is_break || is_percent)
			text += 2;
	}
	*out = '\0';
}

static int record_take(json_t *record, char *line)
{
	char *value = strchr(line, '=');
	struct fault fault;

	if (value) {
		*value++ = '\0';
		value_unescape(value);
	}
	if (prelude_check_name(line, &fault) < 0 || strcmp(line, "_") == 0 ||
	    text_starts_with(line, "_workfs_"))
		return 0;
	return json_object_set_new(record, line, value ? json_string_nocheck(value) : json_null());
}

/* json_object_clear would take, each time, as long as the largest record so far. */
static int record_clear(json_t **record)
{
	json_decref(*record);
	*record = json_object();
	return *record ? 0 : -1;
}

json_t *session_log_read(const char *bytes, size_t size)
{
	AUTO(json_decref) json_t *state = json_object(), *record = json_object();
	const char *end = bytes + size;
	int r = state && record ? 0 : -1;

	for (const char *next; r == 0 && (next = memchr(bytes, '\n', (size_t)(end - bytes)));
	     bytes = next + 1) {
		AUTO(free) char *line = strndup(bytes, (size_t)(next - bytes));

		if (!line)
			return NULL;
		/* A write that was cut off can leave zeros, and what is before them is no whole line. */
		if (bytes + strlen(line) != next)
			continue;
		if (strcmp(line, "{") == 0)
			r = record_clear(&record);
		else if (strcmp(line, "}") == 0)
			r = json_object_update(state, record) || record_clear(&record);
		else
			r = record_take(record, line);
	}
	return r == 0 ? TAKE(state) : NULL;
}

char *session_log_format(const json_t *state)
{
	const json_t *value;
	const char *name;
	char *text = NULL;
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	if (!stream)
		return NULL;
	fputs("\n{\n", stream);
	json_object_foreach ((json_t *)state, name, value) {
		fprintf(stream, "%s%s", name, json_is_string(value) ? "=" : "");
		for (const char *at = json_string_value(value); at && *at; at++) {
			if (*at == '%' || *at == '\n')
				fprintf(stream, "%%%02X", *at);
			else
				fputc(*at, stream);
		}
		fputc('\n', stream);
	}
	fputs("}\n", stream);
	if (ferror(stream) | fclose(stream))
		free(TAKE(text));
	return text;
}
