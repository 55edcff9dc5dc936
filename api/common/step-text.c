#include "api/common/step-text.h"

#include "api/common/text.h"
#include "base/cleanup.h"

#define NAMES_SHOWN 5
#define NAME_SIZE_SHOWN 200

json_t *step_describe_changes(const json_t *step)
{
	static const char *const kinds[] = { "created", "modified", "deleted", "renamed", "git" };
	const json_t *changes = json_object_get(step, "changes");
	char text[COUNT_OF(kinds) * 40] = "";
	size_t end = 0;

	for (size_t i = 0; i < COUNT_OF(kinds); i++) {
		if (number_at(changes, kinds[i]) > 0)
			end += snprintf(text + end, sizeof(text) - end, "%s%lld %s%s", end ? ", " : "",
					number_at(changes, kinds[i]),
					strcmp(kinds[i], "git") == 0 ? "in " : "", kinds[i]);
	}
	return json_string(end ? text : json_is_object(changes) ? "none" : "not known");
}

bool step_is_lost(const json_t *step)
{
	return !json_is_true(json_object_get(step, "undoable")) && !string_or_null(step, "undone_by") &&
	       !string_is(step, "state", "running");
}

json_t *step_describe_undo(const json_t *step)
{
	if (string_or_null(step, "undone_by"))
		return json_sprintf("undone by %s", string_at(step, "undone_by"));
	if (string_is(step, "state", "running"))
		return json_string("running");
	return json_string(step_is_lost(step) ? "no" : "yes");
}

char *conflict_describe(const json_t *conflict)
{
	AUTO(free) char *path = text_of_path(conflict, "path");
	const char *step = string_or_null(conflict, "step");
	char *text;

	if (path && !step && json_is_true(json_object_get(conflict, "open")))
		return asprintf(&text, "%s is open for writing", path) < 0 ? NULL : text;
	if (!path || asprintf(&text, "%s was changed %s%s", path, step ? "by step " : "outside workfs",
			      step ?: "") < 0)
		return NULL;
	return text;
}

static void changes_print(FILE *out, const json_t *changes, const char *kind, const char *verb)
{
	const json_t *paths = json_object_get(changes, kind);
	json_int_t count = number_at(json_object_get(changes, "counts"), kind), shown = 0;

	if (count == 0)
		return;
	fprintf(out, "%s %s%lld path%s", verb,
		json_is_false(json_object_get(changes, "exact")) ? "about " : "", COUNTED(count));
	for (; shown < (json_int_t)json_array_size(paths) && shown < NAMES_SHOWN; shown++) {
		AUTO(free) char *path = text_of(json_array_get(paths, (size_t)shown), NAME_SIZE_SHOWN);

		fprintf(out, "%s\"%s\"", shown == 0 ? ": " : ", ", path ?: "?");
	}
	if (shown > 0 && count > shown)
		fprintf(out, " and %lld more", count - shown);
	fputs(".\n", out);
}

char *undo_describe_files(const json_t *receipt)
{
	const json_t *changes = json_object_get(receipt, "changes");
	AUTO(free) char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		return NULL;
	changes_print(out, changes, "deleted", "Removed");
	changes_print(out, changes, "created", "Restored");
	changes_print(out, changes, "modified", "Changed");
	return fclose(out) == 0 ? TAKE(text) : NULL;
}
