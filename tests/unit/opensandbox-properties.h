/* What must hold for any text in api/opensandbox, for the unit test and the fuzz target. */
#pragma once

#include <string.h>

#include "api/common/prelude.h"
#include "api/opensandbox/lines.h"
#include "api/opensandbox/session-log.h"
#include "base/jsonx.h"

static inline void collect_line(void *data, const char *line, size_t size)
{
	buffer_append(data, line, size);
	buffer_append(data, "\r", 1);
}

/* The lines, and then a window of them, of bytes that come step at a time. */
static inline void cut_in_steps(const char *bytes, size_t size, size_t step, struct buffer *out)
{
	struct line_window window = { .to_skip = (int64_t)(size % 3), .to_give = 1 + (int64_t)(size % 4) };
	struct line_cutter cutter = { 0 };

	for (size_t at = 0; at < size; at += step)
		line_cutter_feed(&cutter, bytes + at, size - at < step ? size - at : step, collect_line, out);
	line_cutter_flush(&cutter, collect_line, out);
	for (size_t at = 0; at < size; at += step)
		line_window_feed(&window, bytes + at, size - at < step ? size - at : step, out);
}

/* What a viewer sees of a script does not depend on a variable's value. */
static inline bool value_is_hidden(const char *text)
{
	AUTO(json_decref) json_t *shown = json_array();
	const char *values[] = { text, "" };
	struct fault fault;

	for (size_t i = 0; i < COUNT_OF(values); i++) {
		AUTO(json_decref) json_t *variables = json_pack("{s:o}", "A", jsonx_string(values[i]));
		AUTO(free) char *script = NULL;

		if (prelude_add(&(struct prelude){ text, variables, false }, text, &script, &fault) < 0)
			return false;
		json_array_append_new(shown, json_pack("{s:o}", "command", jsonx_string(script)));
	}
	return prelude_hide_values(shown) == 0 &&
	       json_equal(json_array_get(shown, 0), json_array_get(shown, 1));
}

/* Any log gives variables that a prelude takes, and a record that follows it is read as it was written. */
static inline bool session_log_holds(const char *bytes, size_t size, const char *text)
{
	AUTO(json_decref) json_t *state = session_log_read(size ? bytes : "", size), *later = NULL;
	AUTO(buffer_clear) struct buffer log = { 0 };
	AUTO(free) char *record = NULL;
	const json_t *value;
	struct fault fault;
	const char *name;

	json_object_foreach (state, name, value) {
		if (prelude_check_name(name, &fault) < 0 || !(json_is_null(value) || json_is_string(value)))
			return false;
	}
	json_object_set_new(state, "A", json_string_nocheck(text));
	json_object_set_new(state, "B", json_null());
	record = session_log_format(state);
	buffer_append(&log, bytes, size);
	/* What was cut off must not become a last line. */
	buffer_append(&log, "!", 1);
	buffer_append(&log, record, strlen(record));
	later = session_log_read(buffer_front(&log), buffer_size(&log));
	return json_equal(state, later);
}

static inline bool opensandbox_properties_hold(const char *bytes, size_t size)
{
	AUTO(buffer_clear) struct buffer whole = { 0 }, pieces = { 0 };
	AUTO(free) char *text = strndup(size ? bytes : "", size), *script = NULL;
	AUTO(json_decref) json_t *variables = json_pack("{s:o}", "A", jsonx_string(text));
	struct prelude prelude = { text, variables, size % 2 };
	struct fault fault;

	cut_in_steps(bytes, size, size, &whole);
	cut_in_steps(bytes, size, 1 + size % 5, &pieces);
	return buffer_size(&whole) == buffer_size(&pieces) &&
	       memcmp(buffer_front(&whole), buffer_front(&pieces), buffer_size(&whole)) == 0 &&
	       prelude_skip(text) <= text + strlen(text) && value_is_hidden(text) &&
	       session_log_holds(bytes, size, text) && prelude_add(&prelude, text, &script, &fault) == 0 &&
	       strcmp(prelude_skip(script), text) == 0;
}
