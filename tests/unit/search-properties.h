/* What holds for any output of ripgrep, and any glob. The unit test and the fuzz target share these checks.
 */
#pragma once

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "sched/files/ripgrep-output.h"
#include "sched/files/search-glob.h"

/* Appends "KIND PATH LINE TEXT;" to a buffer. */
static inline void item_describe(void *data, const struct ripgrep_item *item)
{
	static const char *const kinds[] = { "file",    "match", "context", "binary",
					     "ignored", "large", "special", "unreadable",
					     "pattern", "gone",  "failed",  "message" };
	char line[32];

	if (item->kind != RIPGREP_MESSAGE && item->text_size > RIPGREP_TEXT_MAX)
		abort();
	buffer_append(data, line, snprintf(line, sizeof(line), "%s ", kinds[item->kind]));
	buffer_append(data, item->path, strlen(item->path));
	buffer_append(data, line, snprintf(line, sizeof(line), " %lld ", (long long)item->line));
	buffer_append(data, item->text ?: "", item->text_size);
	buffer_append(data, ";", 1);
}

/* Reads it in two pieces, and ends the description with a NUL. */
static inline void output_describe(int stream, const char *bytes, size_t size, size_t cut, struct buffer *ret)
{
	struct ripgrep_output output = { .take = item_describe, .data = ret };

	ripgrep_output_add(&output, stream, bytes, cut);
	ripgrep_output_add(&output, stream, bytes + cut, size - cut);
	buffer_append(ret, "", 1);
}

static inline bool output_is_same_when_cut(int stream, const char *bytes, size_t size, size_t cut)
{
	AUTO(buffer_clear) struct buffer whole = { 0 };
	AUTO(buffer_clear) struct buffer parts = { 0 };

	output_describe(stream, bytes, size, 0, &whole);
	output_describe(stream, bytes, size, cut, &parts);
	return buffer_size(&whole) == buffer_size(&parts) &&
	       memcmp(buffer_front(&whole), buffer_front(&parts), buffer_size(&whole)) == 0;
}

/* No file that matches is kept from ripgrep by the outlines. */
static inline bool outlines_cover(const char *text, bool ignores_case, const char *name)
{
	AUTO(search_glob_clear) struct search_glob glob = { 0 };
	struct fault fault;

	if (search_glob_parse(text, ignores_case, &glob, &fault) < 0 || !name[0] || strchr(name, '/') ||
	    strchr(text, '/') || !search_glob_matches(&glob, name))
		return true;
	for (size_t i = 0; i < glob.count; i++) {
		AUTO(free) char *outline = search_glob_outline(&glob, i);

		if (fnmatch(outline, name, 0) == 0)
			return true;
	}
	return false;
}
