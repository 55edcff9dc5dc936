/* search: by name, by content, or both. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <ctype.h>
#include <fcntl.h>
#include <pcre2.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "sched/files/place.h"

#define MATCHES_DEFAULT 100
#define MATCHES_MAX 10000
#define SEARCH_US (10 * INT64_C(1000000))
#define PATTERN_MAX 4096
#define DEPTH_MAX 128
#define FOLDER_NAMES_MAX 100000
#define TEXT_MAX 400  /* of a line, in a match */
#define TEXT_LEAD 100 /* of that, before a match that is far into its line */
#define REGEX_STEPS_MAX 1000000
#define REGEX_HEAP_KIB 8192
#define CALLOUTS_PER_CHECK 256

struct search {
	struct file_op *op;
	pcre2_code *code;
	pcre2_match_data *match;
	pcre2_match_context *limits;
	char *glob_text;
	char chunk[FILE_CHUNK];
	struct glob glob;
	char path[PATH_MAX];
	json_t *matches;
	size_t limit;
	int64_t deadline_us;
	unsigned depth, callouts;
	const char *gap; /* why something went unsearched */
	bool is_over;
	int error;
};

static void auto_search_clear(struct search *search)
{
	pcre2_code_free(search->code);
	pcre2_match_data_free(search->match);
	pcre2_match_context_free(search->limits);
	free(search->glob_text);
	json_decref(search->matches);
}

static bool search_goes_on(struct search *search)
{
	if (file_step(search->op) < 0)
		search->error = -ECANCELED;
	if (!search->is_over && clock_steady_us() > search->deadline_us) {
		search->gap = "time";
		search->is_over = true;
	}
	return !search->is_over && !search->error;
}

/* What is gone, replaced or not to be read is passed over. */
static void search_note_error(struct search *search, int code)
{
	if (code != -EACCES && code != -EPERM && code != -ENOENT && code != -ESTALE && code != -ELOOP &&
	    code != -ENOTDIR && code != -EISDIR && code != -ENXIO && code != -ESPIPE)
		search->error = code;
}

/* PCRE2's own limit starts afresh at each place in a line, so it does not bound the time. */
static int regex_on_callout(pcre2_callout_block *block, void *data)
{
	struct search *search = data;

	(void)block;
	return ++search->callouts % CALLOUTS_PER_CHECK != 0 || search_goes_on(search) ? 0
										      : PCRE2_ERROR_CALLOUT;
}

static int search_compile(struct search *search, const struct file_request *request, struct fault *fault)
{
	size_t size = strlen(request->pattern), offset;
	uint32_t options = PCRE2_AUTO_CALLOUT | (request->regex ? PCRE2_NEVER_BACKSLASH_C : PCRE2_LITERAL) |
			   (request->ignore_case ? PCRE2_CASELESS : 0);
	unsigned char message[200];
	int error;

	if (jsonx_is_utf8(request->pattern, size) && (request->regex || request->ignore_case))
		options |= PCRE2_UTF | PCRE2_MATCH_INVALID_UTF;
	if (size > PATTERN_MAX || strchr(request->pattern, '\n'))
		return fault_say(fault, -EINVAL, "the pattern must be one line of at most %d bytes",
				 PATTERN_MAX);
	search->code = pcre2_compile((PCRE2_SPTR)request->pattern, size, options, &error, &offset, NULL);
	if (!search->code) {
		pcre2_get_error_message(error, message, sizeof(message));
		return fault_say(fault, -EINVAL, "the pattern is wrong at byte %zu: %s", offset, message);
	}
	search->match = pcre2_match_data_create(1, NULL);
	search->limits = pcre2_match_context_create(NULL);
	if (!search->match || !search->limits)
		return fault_set(fault, -ENOMEM, "start the search");
	pcre2_set_match_limit(search->limits, REGEX_STEPS_MAX);
	pcre2_set_heap_limit(search->limits, REGEX_HEAP_KIB);
	pcre2_set_callout(search->limits, regex_on_callout, search);
	return 0;
}

static char *fold_case(const struct search *search, char *text)
{
	for (char *at = text; search->op->request.ignore_case && *at; at++)
		*at = (char)tolower((unsigned char)*at);
	return text;
}

/* One without a slash is for names at any depth. */
static int search_take_glob(struct search *search, const char *glob, struct fault *fault)
{
	const char *lead = strchr(glob, '/') ? "" : "**/";

	if (strncmp(glob, "./", 2) == 0)
		glob += 2;
	if (asprintf(&search->glob_text, "%s%s", lead, glob) < 0) {
		search->glob_text = NULL;
		return fault_set(fault, -ENOMEM, "start the search");
	}
	if (strlen(glob) > PATTERN_MAX || !glob_compile(fold_case(search, search->glob_text), &search->glob))
		return fault_say(fault, -EINVAL, "the glob has more than %d names or %d bytes",
				 GLOB_NAMES_MAX, PATTERN_MAX);
	return 0;
}

/* Returns the new match, borrowed, or NULL. */
static json_t *search_add(struct search *search)
{
	json_t *match;

	if (json_array_size(search->matches) == search->limit) {
		search->gap = "limit";
		search->is_over = true;
		return NULL;
	}
	match = path_object(search->path);
	if (json_array_append_new(search->matches, match) == 0)
		return match;
	search->error = -ENOMEM;
	return NULL;
}

static json_t *line_excerpt(const char *line, size_t size, size_t match_at)
{
	size_t start = size > TEXT_MAX && match_at > TEXT_LEAD ? match_at - TEXT_LEAD : 0;
	size_t end = size - start > TEXT_MAX ? start + TEXT_MAX : size;

	while (start > 0 && start < end && (line[start] & 0xc0) == 0x80)
		start++;
	for (int i = 0; i < 3 && end < size && end > start && (line[end] & 0xc0) == 0x80; i++)
		end--;
	return jsonx_text(line + start, end - start);
}

static bool search_line(struct search *search, const char *line, size_t size, json_int_t number)
{
	json_t *match;
	int r;

	if (size > 0 && line[size - 1] == '\r')
		size--;
	r = pcre2_match(search->code, (PCRE2_SPTR)line, size, 0, 0, search->match, search->limits);
	if (r < 0 && r != PCRE2_ERROR_NOMATCH && !search->is_over)
		search->gap = "pattern";
	match = r < 0 ? NULL : search_add(search);
	if (!match)
		return false;
	json_object_set_new(match, "line", json_integer(number));
	json_object_set_new(match, "text",
			    line_excerpt(line, size, pcre2_get_ovector_pointer(search->match)[0]));
	return true;
}

struct cursor {
	off_t offset;
	json_int_t line;
	bool has_matched; /* in an earlier piece of this line */
};

/* A line longer than a chunk is taken in pieces, which overlap by the longest literal. */
static void search_chunk(struct search *search, size_t size, struct cursor *cursor)
{
	const char *at = search->chunk, *end = at + size;

	if (cursor->offset == 0 && size >= 3 && memcmp(at, "\xef\xbb\xbf", 3) == 0)
		at += 3;
	for (const char *start = at; at < end && !search->is_over && !search->error;) {
		const char *newline = memchr(at, '\n', end - at);
		bool is_cut = !newline && size == FILE_CHUNK;

		if (is_cut && at > start)
			break;
		if (!cursor->has_matched)
			cursor->has_matched =
				search_line(search, at, (newline ? newline : end) - at, cursor->line);
		if (is_cut) {
			at = end - PATTERN_MAX;
			break;
		}
		at = newline ? newline + 1 : end;
		cursor->line++;
		cursor->has_matched = false;
	}
	cursor->offset += at - search->chunk;
}

/* A NUL marks a binary file, which is searched no further. */
static void search_file(struct search *search, int dir_fd, const char *name)
{
	AUTO(close) int fd = open_beneath(dir_fd, name, O_RDONLY | O_NONBLOCK, 0);
	struct cursor cursor = { .line = 1 };
	int size = fd;

	while (fd >= 0 && search_goes_on(search)) {
		size = errno_result(pread(fd, search->chunk, FILE_CHUNK, cursor.offset));
		if (size <= 0 || memchr(search->chunk, 0, size))
			break;
		search_chunk(search, size, &cursor);
		if ((size_t)size < FILE_CHUNK)
			break;
	}
	if (size < 0)
		search_note_error(search, size);
}

static void search_folder(struct search *search, int fd, uint64_t state);

/* search->path is its path already. */
static void search_entry(struct search *search, int dir_fd, const char *name, uint64_t state)
{
	AUTO(close) int fd = -1;
	char folded[NAME_MAX + 1];
	struct stat st;

	snprintf(folded, sizeof(folded), "%s", name);
	state = glob_step(&search->glob, state, fold_case(search, folded));
	if (state == 0)
		return;
	if (fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0) {
		search_note_error(search, -errno);
		return;
	}
	if (glob_accepts(&search->glob, state) && !search->code)
		search_add(search);
	else if (glob_accepts(&search->glob, state) && S_ISREG(st.st_mode))
		search_file(search, dir_fd, name);
	if (!S_ISDIR(st.st_mode))
		return;
	fd = open_beneath(dir_fd, name, O_RDONLY | O_DIRECTORY, 0);
	if (fd < 0)
		search_note_error(search, fd);
	else if (search->depth < DEPTH_MAX)
		search_folder(search, fd, state);
	else
		search->gap = "size";
}

/* Names with a leading dot come last: caches and environments should not use up the limits. */
static void search_folder(struct search *search, int fd, uint64_t state)
{
	AUTO(names_clear) struct names names = { 0 };
	int r = names_read(search->op, fd, "", FOLDER_NAMES_MAX, &names);

	if (r < 0)
		search_note_error(search, r);
	if (names.has_more)
		search->gap = "size";
	search->depth++;
	for (size_t i = 0; r >= 0 && i < 2 * names.count && search_goes_on(search); i++) {
		const char *name = names.items[i < names.count ? i : i - names.count];

		if ((name[0] == '.') != (i >= names.count) || strcmp(name, ".git") == 0)
			continue;
		if (path_push(search->path, name) < 0) {
			search->gap = "size";
			continue;
		}
		search_entry(search, fd, name, state);
		if (!search->error)
			path_pop(search->path);
	}
	search->depth--;
}

static int search_start(struct search *search, struct file_op *op)
{
	const struct file_request *request = &op->request;
	bool has_pattern = request->pattern && request->pattern[0],
	     has_glob = request->glob && request->glob[0];

	if (!has_pattern && !has_glob)
		return fault_say(&op->fault, -EINVAL, "a search needs a pattern, a glob or both");
	if (request->limit == 0 || request->limit > MATCHES_MAX)
		return fault_say(&op->fault, -EINVAL, "limit must be from 1 to %d", MATCHES_MAX);
	search->limit = request->limit < 0 ? MATCHES_DEFAULT : request->limit;
	search->deadline_us = clock_steady_us() + SEARCH_US;
	search->matches = json_array();
	if (has_pattern && search_compile(search, request, &op->fault) < 0)
		return op->fault.code;
	return search_take_glob(search, has_glob ? request->glob : "*", &op->fault);
}

int file_search(struct file_op *op)
{
	AUTO(search_clear) struct search search = { .op = op };
	AUTO(place_close) struct place place = PLACE_NONE;
	AUTO(close) int fd = -1;

	if (search_start(&search, op) < 0 || place_find(op, op->request.path, PLACE_FOLLOW, &place) < 0)
		return op->fault.code;
	/* What was asked for by name is not passed over in silence. */
	fd = S_ISDIR(place.st.st_mode) ? place_open_folder(op, &place) : place_open_file(op, &place);
	if (fd < 0)
		return fd;
	memcpy(search.path, place.path, sizeof(search.path));
	if (S_ISDIR(place.st.st_mode))
		search_folder(&search, fd, glob_start(&search.glob));
	else
		search_entry(&search, place.dir_fd, place.name, glob_start(&search.glob));
	if (search.error)
		return path_fail(op, search.error, "search", search.path, 0);
	op->result = json_pack("{s:O, s:b, s:s*}", "matches", search.matches, "truncated", search.gap != NULL,
			       "truncated_by", search.gap);
	return 0;
}
