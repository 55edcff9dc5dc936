/* The file tools that are one operation each. */
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "api/common/text.h"
#include "api/mcp/excerpt.h"
#include "api/mcp/tools.h"
#include "base/jsonx.h"

#define LIST_ENTRIES 100

/* A string stays as it is. A name that is not UTF-8 is escaped. */
static json_t *value_plain(json_t *value)
{
	AUTO(free) char *text = json_is_object(value) ? text_of(value, TEXT_WHOLE) : NULL;

	return text ? jsonx_string(text) : json_incref(value);
}

/* keys ends with NULL. */
static json_t *fields_pick(const json_t *object, const char *const *keys)
{
	json_t *fields = json_object();

	for (; *keys; keys++) {
		json_t *value = json_object_get(object, *keys);

		if (value && !json_is_null(value))
			json_object_set_new(fields, *keys, value_plain(value));
	}
	return fields;
}

#define FIELDS(object, ...) fields_pick((object), (const char *const[]){ __VA_ARGS__, NULL })

/* Appends a member on one line, whatever it holds. */
static void text_add_member(struct buffer *text, const json_t *object, const char *key)
{
	AUTO(free) char *line = text_of(json_object_get(object, key), TEXT_WHOLE);

	text_add(text, "%s", line ? line : "?");
}

static void file_call(struct mcp_request *request, const char *operation, json_t *defaults, mcp_done *done)
{
	json_object_update(defaults, request->arguments);
	request_call(request, operation, defaults, done);
}

static void change_fail(struct mcp_request *request, const struct fault *fault)
{
	if (fault->code == MCP_LOST)
		request_say(request, "uncertain", NULL,
			    "Outcome uncertain: %s. Look whether the change was made before you try again.",
			    fault->text);
	else
		request_fail(request, fault);
}

/* Takes over fields. */
static PRINTF_LIKE(4) void change_report(struct mcp_request *request, const json_t *result, json_t *fields,
					 const char *format, ...)
{
	AUTO(buffer_clear) struct buffer note = { 0 };
	AUTO(free) char *summary = NULL;
	va_list args;

	va_start(args, format);
	if (vasprintf(&summary, format, args) < 0)
		summary = NULL;
	va_end(args);
	history_note_step(result, fields, &note);
	if (!json_object_get(fields, "step"))
		text_add(&note, "\nThis can't be undone: it is no step of the history.");
	request_say(request, "ok", fields, "%s%.*s", summary ?: "Done.", (int)buffer_size(&note),
		    buffer_front(&note));
}

static void write_on_done(struct mcp_request *request, const json_t *file, const struct fault *fault)
{
	if (fault)
		change_fail(request, fault);
	else
		change_report(request, file, FIELDS(file, "path", "size", "created"),
			      "%s %s, with %lld bytes.%s%s",
			      json_is_true(json_object_get(file, "created")) ? "Created" : "Replaced",
			      string_at(request->arguments, "path"), number_at(file, "size"),
			      json_is_true(json_object_get(file, "had_crlf"))
				      ? " Its line ends were CRLF, and are now LF."
				      : "",
			      json_is_true(json_object_get(file, "had_links"))
				      ? " Its other hard links keep the old content."
				      : "");
}

void write_run(struct mcp_request *request)
{
	file_call(request, "file.write", json_pack("{s:b, s:b}", "parents", true, "as_text", true),
		  write_on_done);
}

static void edit_on_done(struct mcp_request *request, const json_t *file, const struct fault *fault)
{
	int64_t count = number_at(file, "replacements");

	if (fault)
		change_fail(request, fault);
	else
		change_report(request, file, FIELDS(file, "path", "size", "replacements"),
			      "Made %" PRId64 " replacement%s in %s.", count, count == 1 ? "" : "s",
			      string_at(request->arguments, "path"));
}

void edit_run(struct mcp_request *request)
{
	file_call(request, "file.edit", json_object(), edit_on_done);
}

static void move_on_done(struct mcp_request *request, const json_t *result, const struct fault *fault)
{
	if (fault)
		change_fail(request, fault);
	else
		change_report(request, result, json_object(), "Moved %s to %s.",
			      string_at(request->arguments, "path"), string_at(request->arguments, "to"));
}

void move_run(struct mcp_request *request)
{
	file_call(request, "file.move", json_pack("{s:b}", "parents", true), move_on_done);
}

static void delete_on_done(struct mcp_request *request, const json_t *result, const struct fault *fault)
{
	if (fault)
		change_fail(request, fault);
	else
		change_report(request, result, json_object(), "Deleted %s.",
			      string_at(request->arguments, "path"));
}

void delete_run(struct mcp_request *request)
{
	file_call(request, "file.delete", json_object(), delete_on_done);
}

static void stat_on_done(struct mcp_request *request, const json_t *file, const struct fault *fault)
{
	AUTO(buffer_clear) struct buffer body = { 0 };
	const json_t *value;
	const char *key;
	json_t *fields;

	if (fault) {
		request_fail(request, fault);
		return;
	}
	fields = FIELDS(file, "path", "type", "size", "modified", "target");
	json_object_set_new(fields, "mode", json_sprintf("%04o", (unsigned)number_at(file, "mode")));
	json_object_foreach (fields, key, value) {
		text_add(&body, "%s: ", key);
		text_add_member(&body, fields, key);
		text_add(&body, "\n");
	}
	request_report(request, "ok", "It exists.", fields, &body);
}

void stat_run(struct mcp_request *request)
{
	file_call(request, "file.stat", json_object(), stat_on_done);
}

static void list_add_entry(const json_t *entry, json_t *entries, struct buffer *body)
{
	const char *type = string_at(entry, "type");

	json_array_append_new(entries, FIELDS(entry, "name", "type", "size"));
	text_add_member(body, entry, "name");
	if (strcmp(type, "file") == 0)
		text_add(body, "\t%lld bytes\n", number_at(entry, "size"));
	else if (strcmp(type, "directory") == 0)
		text_add(body, "/\n");
	else
		text_add(body, "\t%s\n", type);
}

static void list_on_done(struct mcp_request *request, const json_t *page, const struct fault *fault)
{
	const json_t *all = json_object_get(page, "entries");
	AUTO(buffer_clear) struct buffer body = { 0 };
	const char *cursor = string_at(page, "next_cursor");
	char summary[1024];
	json_t *fields, *entries;

	if (fault) {
		request_fail(request, fault);
		return;
	}
	fields = FIELDS(page, "path", "next_cursor");
	entries = json_array();
	for (size_t i = 0; i < json_array_size(all); i++)
		list_add_entry(json_array_get(all, i), entries, &body);
	json_object_set_new(fields, "entries", entries);
	snprintf(summary, sizeof(summary), "%zu %s.%s%s", json_array_size(all),
		 json_array_size(all) == 1 ? "entry" : "entries",
		 cursor[0] ? " There are more: go on with cursor=" : "", cursor);
	request_report(request, "ok", summary, fields, &body);
}

void list_run(struct mcp_request *request)
{
	file_call(request, "file.list", json_pack("{s:s, s:i}", "path", ".", "limit", LIST_ENTRIES),
		  list_on_done);
}
