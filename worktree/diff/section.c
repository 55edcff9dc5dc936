/*
 * The headers are written here: libgit2's diff of two buffers knows neither modes nor renames, and its
 * other diffs obey attributes.
 */
#include "worktree/diff/section.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "worktree/common/refs.h"

DEFINE_AUTO(git_patch, git_patch_free)

/* A section's side. Its version is NULL for a file that is added or deleted. */
struct end {
	const struct version *version;
	const struct content *content;
};

struct writer {
	struct buffer *text;
	int status; /* the first error */
};

void auto_section_clear(struct section *section)
{
	auto_content_clear(&section->old_content);
	auto_content_clear(&section->new_content);
	buffer_clear(&section->text);
}

unsigned section_mode(mode_t mode)
{
	if (S_ISLNK(mode))
		return GIT_FILEMODE_LINK;
	return mode & S_IXUSR ? GIT_FILEMODE_BLOB_EXECUTABLE : GIT_FILEMODE_BLOB;
}

static void put_bytes(struct writer *writer, const char *data, size_t size)
{
	if (writer->status == 0 && size > 0)
		writer->status = buffer_append(writer->text, data, size);
}

static PRINTF_LIKE(2) void put(struct writer *writer, const char *format, ...)
{
	char text[160];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	put_bytes(writer, text, strlen(text));
}

static bool byte_needs_quotes(unsigned char byte)
{
	return byte < ' ' || byte > '~' || byte == '"' || byte == '\\';
}

/* In git's way: as a C string, if any byte needs that. */
static void put_path(struct writer *writer, const char *lead, const char *prefix, const char *path)
{
	static const char escaped[] = "\a\b\t\n\v\f\r\"\\", letters[] = "abtnvfr\"\\";
	const char *quote = "";

	for (const char *at = path; *at; at++)
		if (byte_needs_quotes(*at))
			quote = "\"";
	put(writer, "%s%s%s", lead, quote, prefix);
	for (const char *at = path; *at; at++) {
		if (!byte_needs_quotes(*at))
			put_bytes(writer, at, 1);
		else if (strchr(escaped, *at))
			put(writer, "\\%c", letters[strchr(escaped, *at) - escaped]);
		else
			put(writer, "\\%03o", (unsigned char)*at);
	}
	put(writer, "%s", quote);
}

static void put_label(struct writer *writer, const char *lead, const char *prefix,
		      const struct version *version)
{
	if (version)
		put_path(writer, lead, prefix, version->path);
	else
		put(writer, "%s/dev/null", lead);
	put(writer, version && strchr(version->path, ' ') ? "\t\n" : "\n");
}

static void put_header(struct writer *writer, const struct version *old, const struct version *new,
		       bool is_same)
{
	put_path(writer, "diff --git ", "a/", (old ?: new)->path);
	put_path(writer, " ", "b/", (new ?: old)->path);
	put(writer, "\n");
	if (!old || !new) {
		put(writer, "%s file mode %o\n", old ? "deleted" : "new", section_mode((old ?: new)->mode));
		return;
	}
	if (section_mode(old->mode) != section_mode(new->mode))
		put(writer, "old mode %o\nnew mode %o\n", section_mode(old->mode), section_mode(new->mode));
	if (text_equal(old->path, new->path))
		return;
	if (is_same)
		put(writer, "similarity index 100%%\n");
	put_path(writer, "rename from ", "", old->path);
	put_path(writer, "\nrename to ", "", new->path);
	put(writer, "\n");
}

/* Whole ids, without which git applies no binary patch. */
static void put_index(struct writer *writer, struct end old, struct end new)
{
	git_oid ids[2] = { 0 };

	for (int i = 0; i < 2; i++) {
		struct end end = i ? new : old;

		if (end.version &&
		    git_odb_hash(&ids[i], end.content->data ?: "", end.content->size, GIT_OBJECT_BLOB) < 0)
			writer->status = -EIO;
	}
	put(writer, "index %s..%s", OID_TEXT(&ids[0]), OID_TEXT(&ids[1]));
	if (old.version && new.version && section_mode(old.version->mode) == section_mode(new.version->mode))
		put(writer, " %o", section_mode(old.version->mode));
	put(writer, "\n");
}

static int put_line(const git_diff_delta *delta, const git_diff_hunk *hunk, const git_diff_line *line,
		    void *writer)
{
	(void)delta, (void)hunk;
	if (line->origin == GIT_DIFF_LINE_FILE_HDR)
		return 0;
	if (line->origin == GIT_DIFF_LINE_CONTEXT || line->origin == GIT_DIFF_LINE_ADDITION ||
	    line->origin == GIT_DIFF_LINE_DELETION)
		put_bytes(writer, &line->origin, 1);
	put_bytes(writer, line->content, line->content_len);
	return 0;
}

/* Returns libgit2's result. writer is NULL if only the lines are counted. */
static int put_hunks(struct section *section, struct writer *writer, const struct content *old,
		     const struct content *new, bool is_binary)
{
	git_diff_options options = { .version = GIT_DIFF_OPTIONS_VERSION, .context_lines = 3 };
	AUTO(git_patch_free) git_patch *patch = NULL;
	size_t insertions, deletions;
	int r;

	if (is_binary && !writer)
		return 0;
	options.flags = is_binary ? GIT_DIFF_FORCE_BINARY | GIT_DIFF_SHOW_BINARY
				  : GIT_DIFF_FORCE_TEXT | GIT_DIFF_INDENT_HEURISTIC;
	r = git_patch_from_buffers(&patch, old->data ?: "", old->size, NULL, new->data ?: "", new->size, NULL,
				   &options);
	if (r < 0 || (r = git_patch_line_stats(NULL, &insertions, &deletions, patch)) < 0)
		return r;
	section->insertions += insertions;
	section->deletions += deletions;
	return writer ? git_patch_print(patch, put_line, writer) : 0;
}

static bool content_is_binary(const struct content *content)
{
	return content->size > 0 && memchr(content->data, 0, content->size);
}

static int put_change(struct section *section, struct writer *writer, struct end old, struct end new)
{
	bool has_hunks = old.content->size > 0 || new.content->size > 0;
	bool is_same = old.version && new.version && !has_hunks;
	bool is_binary = content_is_binary(old.content) || content_is_binary(new.content);

	if (writer)
		put_header(writer, old.version, new.version, is_same);
	if (writer && !is_same)
		put_index(writer, old, new);
	if (writer && has_hunks && !is_binary) {
		put_label(writer, "--- ", "a/", old.version);
		put_label(writer, "+++ ", "b/", new.version);
	}
	return has_hunks ? put_hunks(section, writer, old.content, new.content, is_binary) : 0;
}

int section_write(struct section *section, bool wants_text, bool is_text_only, struct fault *fault)
{
	const struct end none = { NULL, &(struct content){ 0 } };
	struct end old = { section->old, &section->old_content },
		   new = { section->new, &section->new_content };
	struct writer text = { &section->text, 0 }, *writer;
	int r;

	section->is_binary = content_is_binary(old.content) || content_is_binary(new.content);
	writer = wants_text && !(section->is_binary && is_text_only) ? &text : NULL;
	/* To git, a file that becomes a link is deleted, and the link added. */
	if (old.version && new.version && (old.version->mode ^ new.version->mode) & S_IFMT)
		r = put_change(section, writer, old, none) ?: put_change(section, writer, none, new);
	else
		r = put_change(section, writer, old, new);
	if (r < 0)
		return git_fault(fault, r, "compare \"%.300s\"", (section->new ?: section->old)->path);
	return text.status < 0 ? fault_set(fault, text.status, "write the patch") : 0;
}
