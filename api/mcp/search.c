/* The tool search. An answer with no match says what might have hidden one. */
#include <string.h>

#include "api/mcp/excerpt.h"
#include "api/mcp/tools.h"
#include "base/jsonx.h"
#include "base/path.h"

#define SEARCH_MATCHES 200
#define LINE_SHOWN_MAX 300
#define PASSED_SHOWN_MAX 5

static const struct {
	const char *key, *words;
} reasons[] = {
	{ "ignored", "Ignored, so not searched (no_ignore=true includes them)" },
	{ "large", "Over 100 MiB, so not searched (no_ignore=true includes them)" },
	{ "special", "Links or special files, so not searched (give a link as path to follow it)" },
	{ "unreadable", "May not be read" },
	{ "pattern", "The regular expression failed on" },
	{ "binary", "Files with NUL bytes that match too (give one as path to see its lines)" },
};

/* From the workspace's root, if it is there. It is on one line, whatever it holds. */
static json_t *path_shorten(const json_t *found, const json_t *entry)
{
	AUTO(free) char *path = text_of_path(entry, "path");
	const char *workspace = string_at(found, "workspace");
	const char *rest = path && workspace[0] ? path_beneath(path, workspace) : NULL;

	if (!rest)
		return jsonx_string(path ?: "?");
	return json_sprintf("%s%s", rest[0] == '~' || !rest[0] ? "./" : "", rest);
}

static void line_add(const json_t *match, json_t *fields, struct buffer *body)
{
	const json_t *value = json_object_get(match, "text");
	const char *data = json_string_value(value) ?: "";
	bool is_context = json_is_true(json_object_get(match, "context"));
	bool is_cut = json_string_length(value) > LINE_SHOWN_MAX;
	AUTO(buffer_clear) struct buffer text = { 0 };

	text_add_visible(&text, data,
			 is_cut ? text_whole_size(data, LINE_SHOWN_MAX) : json_string_length(value));
	text_add(&text, "%s", is_cut ? "[...]" : "");
	json_object_set_new(fields, "line", json_integer(number_at(match, "line")));
	json_object_set_new(fields, "text", jsonx_text(buffer_front(&text), buffer_size(&text)));
	if (is_context)
		json_object_set_new(fields, "context", json_true());
	text_add(body, is_context ? "-%lld-%s" : ":%lld:%s", number_at(match, "line"),
		 string_at(fields, "text"));
}

static json_t *match_add(const json_t *found, const json_t *match, struct buffer *body)
{
	json_t *fields = json_pack("{s:o}", "path", path_shorten(found, match));

	text_add(body, "%s", string_at(fields, "path"));
	if (number_at(match, "line") > 0)
		line_add(match, fields, body);
	text_add(body, "\n");
	return fields;
}

/* Every workspace has these two, so they are worth a word only if nothing was found. */
static bool path_is_routine(const char *path)
{
	return strcmp(path, ".home") == 0 || strcmp(path, ".scratch") == 0;
}

static void summary_add_passed(const json_t *found, bool has_matches, struct buffer *summary)
{
	for (size_t i = 0; i < COUNT_OF(reasons); i++) {
		const json_t *group = json_object_get(json_object_get(found, "passed_over"), reasons[i].key);
		const json_t *first = json_object_get(group, "first");
		json_int_t left = number_at(group, "count");
		size_t shown = 0;

		for (size_t j = 0; j < json_array_size(first) && shown < PASSED_SHOWN_MAX && left > 0;
		     j++, left--) {
			AUTO(json_decref) json_t *value = path_shorten(found, json_array_get(first, j));
			const char *path = json_string_value(value) ?: "?";

			if (has_matches && path_is_routine(path))
				continue;
			if (shown++ == 0)
				text_add(summary, "\n%s: %s", reasons[i].words, path);
			else
				text_add(summary, ", %s", path);
		}
		if (shown > 0 && left > 0)
			text_add(summary, " and %lld more", left);
	}
}

static void summary_add_hints(const json_t *arguments, struct buffer *summary)
{
	const char *pattern = string_at(arguments, "pattern"), *glob = string_at(arguments, "glob");
	bool is_regex = json_is_true(json_object_get(arguments, "regex"));

	if (!is_regex && strpbrk(pattern, "\\|*+?^$["))
		text_add(summary,
			 " The pattern was taken literally: for a regular expression, set regex=true.");
	if (is_regex && strstr(pattern, "\\n"))
		text_add(summary, " A match can't span lines.");
	if (is_regex && strstr(pattern, "\\|"))
		text_add(summary, " For alternatives, write | without a backslash.");
	if (is_regex && (strstr(pattern, "\\<") || strstr(pattern, "\\>")))
		text_add(summary, " For the edge of a word, write \\b.");
	if (pattern[0] && glob[0] && !strpbrk(glob, "*?.") && glob[strlen(glob) - 1] != '/')
		text_add(summary, " The glob must match files: to search a folder, give it as path.");
	if (strchr(glob, '/') && strncmp(glob, "**/", 3) != 0)
		text_add(summary, " A glob with a slash starts at the folder searched: for any depth, begin "
				  "it with **/.");
	if (strpbrk(glob, ", |") && !strchr(glob, '{'))
		text_add(summary, " For several globs, write {a,b}.");
}

static void search_on_done(struct mcp_request *request, const json_t *found, const struct fault *fault)
{
	const json_t *all = json_object_get(found, "matches");
	AUTO(buffer_clear) struct buffer body = { 0 };
	AUTO(buffer_clear) struct buffer summary = { 0 };
	size_t shown = 0, count = 0;
	json_t *matches;
	bool is_cut;

	if (fault) {
		request_fail(request, fault);
		return;
	}
	matches = json_array();
	for (; shown < json_array_size(all) && buffer_size(&body) < EXCERPT_FILE_MAX; shown++) {
		json_array_append_new(matches, match_add(found, json_array_get(all, shown), &body));
		count += !json_object_get(json_array_get(all, shown), "context");
	}
	is_cut = shown < json_array_size(all) || json_is_true(json_object_get(found, "truncated"));
	text_add(&summary, "%zu match%s.%s%s", count, count == 1 ? "" : "es",
		 string_is(found, "truncated_by", "time") ? " The search ran out of time." : "",
		 is_cut ? " There may be more: narrow the search with path, glob or pattern." : "");
	if (count == 0)
		summary_add_hints(request->arguments, &summary);
	summary_add_passed(found, count > 0, &summary);
	request_report(request, "ok", buffer_append(&summary, "", 1) < 0 ? "Done." : buffer_front(&summary),
		       json_pack("{s:o, s:b}", "matches", matches, "truncated", is_cut), &body);
}

void search_run(struct mcp_request *request)
{
	json_t *params = json_pack("{s:i}", "limit", SEARCH_MATCHES);

	json_object_update(params, request->arguments);
	request_call(request, "file.search", params, search_on_done);
}
