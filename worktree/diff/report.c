/* Turns a diff's versions into its result: the patch, and a row for each file. */
#include <assert.h>
#include <string.h>

#include "base/jsonx.h"
#include "worktree/common/refs.h"
#include "worktree/diff/section.h"

#define ROWS_MAX 50000
#define ROW_PATHS_MAX ((size_t)4 << 20)

static const struct {
	const char *code, *reason;
} omissions[] = {
	[OMIT_PERMISSIONS] = { "permissions", "only permissions that a patch can't express have changed" },
	[OMIT_BINARY] = { "binary", "it is binary" },
	[OMIT_FULL] = { "full", "the diff has no room for it" },
	[OMIT_TOO_LARGE] = { "too_large", "it is larger than 8 MiB" },
	[OMIT_GONE] = { "gone", "it has been changed since, and that version was not kept" },
	[OMIT_UNREADABLE] = { "unreadable", "it can't be read, or is not checked out" },
	[OMIT_NAME] = { "name", "git refuses its name" },
	[OMIT_REPOSITORY] = { "repository", "it is a submodule or another nested repository" },
	[OMIT_WITHHELD] = { "withheld", "it is withheld, because a file rule denies reading it" },
};

struct report {
	struct diff *diff;
	struct buffer patch;
	json_t *rows;
	size_t row_paths_size;
	json_int_t files, insertions, deletions, left_out;
};

static void auto_report_clear(struct report *report)
{
	buffer_clear(&report->patch);
	json_decref(report->rows);
}

static bool types_differ(const struct version *old, const struct version *new)
{
	return (old->mode ^ new->mode) & S_IFMT;
}

static const char *status_of(const struct version *old, const struct version *new)
{
	if (!old || !new)
		return old ? "deleted" : "added";
	if (!text_equal(old->path, new->path))
		return "renamed";
	return types_differ(old, new) ? "type_changed" : "modified";
}

static json_t *mode_to_json(const struct version *version)
{
	return version ? json_sprintf("%06o", version->mode) : json_null();
}

/* As a file tool gives a path. */
static json_t *exact_to_json(const char *path)
{
	return path && !jsonx_is_utf8(path, strlen(path)) ? jsonx_bytes(path) : NULL;
}

/* is_counted: it has been read, so its lines are known. */
static json_t *row_new(const struct section *section, enum omission omission, bool is_counted)
{
	const struct version *old = section->old, *new = section->new;
	bool has_lines = is_counted && !section->is_binary;
	const char *path, *old_path;

	assert(old || new);
	path = (new ?: old)->path;
	old_path = old && !text_equal(old->path, path) ? old->path : NULL;
	return json_pack("{s:o, s:o*, s:o*, s:o*, s:s, s:o, s:o, s:b, s:o?, s:o?, s:s*, s:s*}", "path",
			 jsonx_string(path), "path_bytes", exact_to_json(path), "old_path",
			 old_path ? jsonx_string(old_path) : NULL, "old_path_bytes", exact_to_json(old_path),
			 "status", status_of(old, new), "old_mode", mode_to_json(old), "new_mode",
			 mode_to_json(new), "binary", section->is_binary, "insertions",
			 has_lines ? json_integer((json_int_t)section->insertions) : NULL, "deletions",
			 has_lines ? json_integer((json_int_t)section->deletions) : NULL, "left_out",
			 omissions[omission].code, "reason", omissions[omission].reason);
}

static bool report_has_room(const struct report *report)
{
	return json_array_size(report->rows) < ROWS_MAX && report->row_paths_size < ROW_PATHS_MAX;
}

static int report_add_row(struct report *report, const struct section *section, enum omission omission,
			  bool is_counted, struct fault *fault)
{
	report->files++;
	report->insertions += (json_int_t)section->insertions;
	report->deletions += (json_int_t)section->deletions;
	report->left_out += omission != OMIT_NONE;
	if (!report_has_room(report))
		return 0;
	report->row_paths_size += (section->old ? strlen(section->old->path) : 0) +
				  (section->new ? strlen(section->new->path) : 0);
	if (json_array_append_new(report->rows, row_new(section, omission, is_counted)) < 0)
		return fault_set(fault, -ENOMEM, "list the changes");
	return 0;
}

static enum omission omission_of(const struct version *old, const struct version *new)
{
	enum omission of_old = old ? old->omission : OMIT_NONE, of_new = new ? new->omission : OMIT_NONE;

	return of_old > of_new ? of_old : of_new;
}

/* Returns 1 if the contents are equal, and then leaves them empty. */
static int section_load(struct diff *diff, struct section *section, struct version *old, struct version *new,
			struct fault *fault)
{
	struct content *before = &section->old_content, *after = &section->new_content;

	if (old && new && old->partner == new && old->equals_partner)
		return 1;
	if ((!omission_of(old, new) && diff_read(diff, old, before, fault) < 0) ||
	    (!omission_of(old, new) && diff_read(diff, new, after, fault) < 0))
		return fault->code;
	if (!old || !new || omission_of(old, new) || types_differ(old, new) || before->size != after->size ||
	    (before->size > 0 && memcmp(before->data, after->data, before->size) != 0))
		return 0;
	before->size = after->size = 0;
	return 1;
}

static int report_add_file(struct report *report, struct version *old, struct version *new,
			   struct fault *fault)
{
	AUTO(section_clear) struct section section = { .old = old, .new = new };
	struct diff *diff = report->diff;
	enum omission omission = OMIT_NONE;
	int is_same;

	if (!report_has_room(report))
		return report_add_row(report, &section, OMIT_FULL, false, fault);
	is_same = section_load(diff, &section, old, new, fault);
	if (is_same < 0)
		return is_same;
	is_same = is_same && old && new &&text_equal(old->path, new->path);
	if (is_same && old->mode == new->mode)
		return 0;
	if (omission_of(old, new))
		return report_add_row(report, &section, omission_of(old, new), false, fault);
	if (is_same && section_mode(old->mode) == section_mode(new->mode))
		return report_add_row(report, &section, OMIT_PERMISSIONS, true, fault);
	if (section_write(&section, !diff->is_summary, diff->is_text_only, fault) < 0)
		return fault->code;
	if (section.is_binary && diff->is_text_only && !diff->is_summary)
		omission = OMIT_BINARY;
	else if (buffer_size(&report->patch) + buffer_size(&section.text) > diff->max_bytes)
		omission = OMIT_FULL;
	else if (buffer_append(&report->patch, buffer_front(&section.text), buffer_size(&section.text)) < 0)
		return fault_set(fault, -ENOMEM, "write the patch");
	return report_add_row(report, &section, omission, true, fault);
}

/* Takes all versions of the path at *index. Only a withheld folder has more than two. */
static int report_add_path(struct report *report, size_t *index, struct fault *fault)
{
	const struct diff *diff = report->diff;
	struct version *first = diff->versions[*index], *last = first;

	while (++*index < diff->count && text_equal(diff->versions[*index]->path, first->path))
		last = diff->versions[*index];
	if (S_ISDIR(first->mode) && first->omission == OMIT_WITHHELD)
		return report_add_row(report, &(struct section){ .old = first, .new = first }, OMIT_WITHHELD,
				      false, fault);
	/* A rename is listed under its new name. */
	if (first == last && first->partner)
		return first->is_new ? report_add_file(report, first->partner, first, fault) : 0;
	return report_add_file(report, first->is_new ? NULL : first, last->is_new ? last : NULL, fault);
}

static int report_to_json(struct report *report, json_t *result)
{
	if (!report->diff->is_summary &&
	    (buffer_append(&report->patch, "", 1) < 0 ||
	     json_object_set_new(result, "patch", jsonx_bytes(buffer_front(&report->patch))) < 0))
		return -1;
	return json_object_update_new(result, json_pack("{s:O, s:{s:I, s:I, s:I, s:I}}", "files",
							report->rows, "totals", "files", report->files,
							"insertions", report->insertions, "deletions",
							report->deletions, "left_out", report->left_out));
}

int diff_report(struct diff *diff, json_t *result, struct fault *fault)
{
	AUTO(report_clear) struct report report = { .diff = diff, .rows = json_array() };

	diff_sort(diff);
	if (diff_find_renames(diff, fault) < 0)
		return fault->code;
	for (size_t i = 0; i < diff->count;)
		if (report_add_path(&report, &i, fault) < 0)
			return fault->code;
	return report_to_json(&report, result) < 0 ? fault_set(fault, -ENOMEM, "write the patch") : 0;
}
