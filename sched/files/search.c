/* search: by name, by content, or both. ripgrep walks and matches, and this gathers what it finds. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/dir.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "sched/files/ripgrep.h"
#include "sched/files/search.h"

#define MATCHES_DEFAULT 100
#define MATCHES_MAX 10000
#define CONTEXT_LINES_MAX 20
#define ENTRIES_MAX 20000 /* matches, and the lines around them */
#define SEARCH_US (10 * INT64_C(1000000))
#define PASSED_PATHS_MAX 10

static void auto_search_clear(struct search *search)
{
	auto_search_glob_clear(&search->glob);
	fd_close(&search->base_fd);
	json_decref(search->matches);
	json_decref(search->passed_over);
	json_decref(search->left_out);
}

/* Gathering. A path is ripgrep's, from the base. */

/* The part that the glob is for. */
static const char *path_within(const struct search *search, const char *path)
{
	if (!search_is_in_folder(search))
		return search->place->name;
	return search->start[0] ? path_beneath(path, search->start) ?: path : path;
}

/* Returns the new entry, borrowed, or NULL. */
static json_t *entry_add(struct search *search, json_t *list, const char *path)
{
	AUTO(free) char *whole = path_join(search->base_path, path);
	json_t *entry = whole ? path_object(whole) : NULL;

	if (json_array_append_new(list, entry) == 0)
		return entry;
	search->error = -ENOMEM;
	return NULL;
}

static json_t *match_add(struct search *search, const char *path)
{
	if (search->count++ < search->limit && json_array_size(search->matches) < ENTRIES_MAX)
		return entry_add(search, search->matches, path);
	search->gap = search->count > search->limit ? "limit" : "size";
	search->is_over = true;
	return NULL;
}

/* ripgrep lists only files, a folder at a time, so a folder is met with the first file in it. */
static void file_take(struct search *search, const char *path)
{
	char part[sizeof(search->last_path)];

	for (const char *end = path + strlen(path) - strlen(path_within(search, path)); *end;) {
		end = strchrnul(end + 1, '/');
		snprintf(part, sizeof(part), "%.*s", (int)(end - path), path);
		if (*end && (search->glob.is_negated || path_beneath(search->last_path, part)))
			continue;
		if (search_glob_matches(&search->glob, path_within(search, part)))
			match_add(search, part);
	}
	snprintf(search->last_path, sizeof(search->last_path), "%s", path);
}

/* At the limit, the lines before a further match are left out with it. */
static bool context_is_wanted(const struct search *search, const struct ripgrep_item *item)
{
	return search->count < search->limit ||
	       (strcmp(item->path, search->last_path) == 0 &&
		item->line <= search->last_line + search->request->context_lines);
}

static void line_take(struct search *search, const struct ripgrep_item *item)
{
	json_t *entry = NULL;

	if (item->kind == RIPGREP_MATCH) {
		entry = match_add(search, item->path);
		snprintf(search->last_path, sizeof(search->last_path), "%s", item->path);
		search->last_line = item->line;
	} else if (context_is_wanted(search, item)) {
		entry = entry_add(search, search->matches, item->path);
		json_object_set_new(entry, "context", json_true());
	}
	json_object_set_new(entry, "line", json_integer(item->line));
	json_object_set_new(entry, "text", jsonx_text(item->text, item->text_size));
}

static bool folder_is_empty(int dir_fd, const char *path)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(dir_fd, path);
	struct dirent *entry;

	return dir && dir_next(dir, &entry) == 0;
}

/* A link that leads out of the context, or can't be followed, may. */
static bool link_may_be_folder(const struct search *search, const char *path)
{
	AUTO(free) char *whole = path_join(search->base_path, path);
	AUTO(place_close) struct place place = PLACE_NONE;
	int r = whole ? place_find(search->op, whole, PLACE_FOLLOW | PLACE_MAY_BE_NEW | PLACE_PLAN_PARENTS,
				   &place)
		      : -ENOMEM;

	return r < 0 || (place.exists && S_ISDIR(place.st.st_mode));
}

/* Only what the glob could have led to counts. */
static bool path_is_missed(const struct search *search, const char *path)
{
	const char *within = path_within(search, path), *name = strrchr(path, '/');
	AUTO(close) int fd = -1;

	if (strcmp(name ? name + 1 : path, ".git") == 0)
		return false;
	if ((strcmp(path, CONTEXT_HOME) == 0 || strcmp(path, CONTEXT_SCRATCH) == 0) &&
	    folder_is_empty(search->base_fd, path))
		return false;
	if (search_glob_matches(&search->glob, within))
		return true;
	if (!search_glob_enters(&search->glob, within))
		return false;
	fd = open_beneath(search->base_fd, path, O_PATH | O_DIRECTORY, 0);
	return fd == -ELOOP ? link_may_be_folder(search, path) : fd != -ENOTDIR;
}

static bool path_is_denied(const struct search *search, const char *path)
{
	AUTO(free) char *whole = path_join(search->base_path, path);

	return whole && path_denial(search->op, whole, DENY_READ);
}

static void search_pass_over(struct search *search, const char *why, const char *path)
{
	json_t *group = json_object_get(search->passed_over, why), *paths;

	if (!path_is_missed(search, path))
		return;
	if (!group) {
		group = json_pack("{s:i, s:[]}", "count", 0, "first");
		if (json_object_set_new(search->passed_over, why, group) < 0) {
			search->error = -ENOMEM;
			return;
		}
	}
	json_integer_set(json_object_get(group, "count"),
			 json_integer_value(json_object_get(group, "count")) + 1);
	paths = json_object_get(group, "first");
	if (json_array_size(paths) < PASSED_PATHS_MAX)
		entry_add(search, paths, path);
}

/* Of a message in several paragraphs, the last is the one about PCRE2, which takes every valid pattern. */
static void message_take(struct search *search, const char *line)
{
	size_t size = line[0] ? strlen(search->message) : 0;

	if (line[0] && !strstr(line, "regex engine error:"))
		snprintf(search->message + size, sizeof(search->message) - size, "%s%s", size ? " " : "",
			 line);
	else if (line[0])
		search->message[0] = 0;
}

/* Notes if it has passed over the start itself. */
static bool item_is_within(struct search *search, const struct ripgrep_item *item)
{
	if (!search->start[0] || !search_is_in_folder(search))
		return true;
	if (item->path[0] && !path_beneath(search->start, item->path))
		return path_beneath(item->path, search->start);
	search->is_cut_off = search->is_over = true;
	return false;
}

static void search_on_item(void *data, const struct ripgrep_item *item)
{
	static const char *const reasons[] = {
		[RIPGREP_BINARY] = "binary",         [RIPGREP_IGNORED] = "ignored",
		[RIPGREP_LARGE] = "large",           [RIPGREP_SPECIAL] = "special",
		[RIPGREP_UNREADABLE] = "unreadable", [RIPGREP_PATTERN_FAILED] = "pattern"
	};
	struct search *search = data;
	bool is_wanted = search_glob_matches(&search->glob, path_within(search, item->path));

	if (search->is_over)
		return;
	search->has_walked |= item->kind != RIPGREP_MESSAGE;
	if (item->kind != RIPGREP_MESSAGE && !item_is_within(search, item))
		return;
	switch (item->kind) {
	case RIPGREP_GONE:
		break;
	case RIPGREP_FILE:
		file_take(search, item->path);
		break;
	case RIPGREP_MATCH:
	case RIPGREP_CONTEXT:
		if (is_wanted)
			line_take(search, item);
		break;
	case RIPGREP_FAILED:
		search->error = item->error;
		break;
	case RIPGREP_MESSAGE:
		message_take(search, item->text);
		break;
	default:
		if (item->kind == RIPGREP_PATTERN_FAILED && is_wanted)
			search->gap = "pattern";
		search_pass_over(
			search, reasons[path_is_denied(search, item->path) ? RIPGREP_UNREADABLE : item->kind],
			item->path);
		json_object_set_nocheck(search->left_out, item->path, json_true());
	}
}

static bool search_on_output(void *data, int stream, const char *bytes, size_t size)
{
	struct search *search = data;

	ripgrep_output_add(&search->output, stream, bytes, size);
	return !search->is_over && !search->error;
}

static unsigned char entry_type(DIR *dir, const struct dirent *entry)
{
	struct stat st;

	if (entry->d_type == DT_UNKNOWN && fstatat(dirfd(dir), entry->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0)
		return IFTODT(st.st_mode);
	return entry->d_type;
}

static void folder_find_links(struct search *search, const char *folder, json_t *folders)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(search->base_fd, folder[0] ? folder : ".");

	for (struct dirent *entry; dir && dir_next(dir, &entry) > 0;) {
		unsigned char type = entry_type(dir, entry);
		char path[PATH_MAX + NAME_MAX + 2];

		if ((type != DT_DIR && type != DT_LNK) || strcmp(entry->d_name, ".git") == 0)
			continue;
		snprintf(path, sizeof(path), "%s%s%s", folder, folder[0] ? "/" : "", entry->d_name);
		if (json_object_get(search->left_out, path))
			continue;
		if (type == DT_LNK)
			search_pass_over(search, "special", path);
		else if (search_glob_enters(&search->glob, path_within(search, path)) &&
			 json_array_append_new(folders, json_string_nocheck(path)) < 0)
			search->error = -ENOMEM;
	}
}

/* ripgrep says nothing of a link to a folder. So this lists again the folders that it entered, which are
 * cached. */
static int search_find_links(struct search *search)
{
	AUTO(json_decref) json_t *folders = json_array();

	if (json_array_append_new(folders, json_string_nocheck(search->start)) < 0)
		search->error = -ENOMEM;
	for (size_t i = 0; i < json_array_size(folders) && !search->gap && !search->error; i++) {
		if (file_step(search->op) < 0)
			return search->op->fault.code;
		if (clock_steady_us() > search->deadline_us)
			search->gap = "time";
		else
			folder_find_links(search, json_string_value(json_array_get(folders, i)), folders);
	}
	return search->error ? path_fail(search->op, search->error, "search", search->place->path, 0) : 0;
}

static int entry_compare(const void *one, const void *other)
{
	const json_t *first = *(json_t *const *)one, *second = *(json_t *const *)other;
	json_int_t lines = json_integer_value(json_object_get(first, "line")) -
			   json_integer_value(json_object_get(second, "line"));

	return strcmp(json_string_value(json_object_get(first, "path")),
		      json_string_value(json_object_get(second, "path")))
		       ?: (lines > 0) - (lines < 0);
}

/* Without memory they stay as they are. */
static void entries_sort(json_t *list)
{
	size_t count = json_array_size(list);
	AUTO(free) json_t **entries = calloc(count + 1, sizeof(json_t *));

	if (!entries)
		return;
	for (size_t i = 0; i < count; i++)
		entries[i] = json_incref(json_array_get(list, i));
	qsort((void *)entries, count, sizeof(json_t *), entry_compare);
	for (size_t i = 0; i < count; i++)
		json_array_set_new(list, i, entries[i]);
}

static json_t *search_report(const struct search *search)
{
	const struct file_op *op = search->op;
	const char *why;
	json_t *group;

	entries_sort(search->matches);
	json_object_foreach (search->passed_over, why, group)
		entries_sort(json_object_get(group, "first"));
	return json_pack("{s:O, s:b, s:s*, s:O, s:o?}", "matches", search->matches, "truncated",
			 search->gap != NULL, "truncated_by", search->gap, "passed_over", search->passed_over,
			 "workspace", json_sprintf("%s/%s", op->volume_path, op->request.context));
}

/* Running */

/* With status 2 it may only have met files that it could not read. */
static int search_check_status(struct search *search, int status)
{
	struct fault *fault = &search->op->fault;
	const char *about_pattern = strstr(search->message, "error compiling pattern at offset ");

	if (search->error)
		return path_fail(search->op, search->error, "search", search->place->path, 0);
	if (WIFSIGNALED(status))
		return fault_say(fault, -EIO, "search: ripgrep was ended by signal %d. %s", WTERMSIG(status),
				 search->message);
	if (WEXITSTATUS(status) < 2 || (WEXITSTATUS(status) == 2 && search->has_walked))
		return 0;
	if (about_pattern && strstr(about_pattern, ": "))
		return fault_say(fault, -EINVAL, "the pattern is wrong%s", strstr(about_pattern, ": "));
	return fault_say(fault, WEXITSTATUS(status) == 2 ? -EINVAL : -ENOEXEC, "search: %s",
			 search->message[0] ? search->message : "ripgrep failed");
}

static int search_run_with(struct search *search, const json_t *arguments)
{
	AUTO(free) char **argv = calloc(json_array_size(arguments) + 1, sizeof(*argv));
	struct ripgrep_run run = { .folder_fd = search->base_fd,
				   .argv = argv,
				   .pattern = search->request->pattern,
				   .deadline_us = search->deadline_us,
				   .take = search_on_output,
				   .data = search };
	int status;

	for (size_t i = 0; i < json_array_size(arguments); i++) {
		if (!argv || !(argv[i] = (char *)json_string_value(json_array_get(arguments, i))))
			return fault_set(&search->op->fault, -ENOMEM, "start the search");
	}
	search->output = (struct ripgrep_output){ .take = search_on_item,
						  .data = search,
						  .lists_files = !search_has_pattern(search) };
	status = ripgrep_run(search->op, &run);
	if (status == -ETIME) {
		search->gap = "time";
		return 0;
	}
	return status < 0 ? status : search_check_status(search, status);
}

static int search_run(struct search *search)
{
	AUTO(json_decref) json_t *arguments = json_array();

	search->is_over = false;
	search->deadline_us = clock_steady_us() + SEARCH_US;
	return search_plan(search, arguments) ?: search_run_with(search, arguments);
}

static int search_check_request(const struct search *search, struct fault *fault)
{
	const struct file_request *request = search->request;

	if (!search_has_pattern(search) && !(request->glob && request->glob[0]))
		return fault_say(fault, -EINVAL, "a search needs a pattern, a glob or both");
	if (request->limit == 0 || request->limit > MATCHES_MAX)
		return fault_say(fault, -EINVAL, "limit must be from 1 to %d", MATCHES_MAX);
	if (request->context_lines > CONTEXT_LINES_MAX)
		return fault_say(fault, -EINVAL, "context_lines must be from 0 to %d", CONTEXT_LINES_MAX);
	if (request->pattern &&
	    (strlen(request->pattern) > RIPGREP_PATTERN_MAX || strchr(request->pattern, '\n')))
		return fault_say(fault, -EINVAL, "the pattern must be one line of at most %d bytes",
				 RIPGREP_PATTERN_MAX);
	return 0;
}

/* A glob may begin with the whole path of the folder searched. */
static int search_take_glob(struct search *search, struct fault *fault)
{
	const char *glob = search->request->glob, *rest;
	AUTO(free) char *anchored = NULL;

	if (!glob || !glob[0])
		return 0;
	rest = glob[0] == '/' ? path_beneath(glob, search->place->path) : NULL;
	anchored = rest ? path_join(".", rest) : NULL;
	if (rest && !anchored)
		return fault_set(fault, -ENOMEM, "read the glob");
	return search_glob_parse(anchored ?: glob, search->request->ignore_case, &search->glob, fault);
}

/* What was asked for by name is refused, not passed over. */
static int place_check_readable(struct file_op *op, struct place *place)
{
	bool is_folder = S_ISDIR(place->st.st_mode);
	AUTO(close) int fd = is_folder ? place_open_folder(op, place) : place_open_to_read(op, place);

	if (fd < 0)
		return fd;
	if (path_denial(op, place->path, DENY_READ))
		return path_fail(op, -EACCES, "search", place->path, DENY_READ);
	return 0;
}

int file_search(struct file_op *op)
{
	AUTO(place_close) struct place place = PLACE_NONE;
	AUTO(search_clear)
	struct search search = { .op = op,
				 .request = &op->request,
				 .place = &place,
				 .base_fd = -1,
				 .matches = json_array(),
				 .passed_over = json_object(),
				 .left_out = json_object(),
				 .limit = op->request.limit < 0 ? MATCHES_DEFAULT : op->request.limit };

	if (search_check_request(&search, &op->fault) < 0 ||
	    place_find(op, op->request.path, PLACE_FOLLOW, &place) < 0 ||
	    search_take_glob(&search, &op->fault) < 0)
		return op->fault.code;
	if (place_check_readable(op, &place) < 0)
		return op->fault.code;
	/* The second time it starts at the place itself. */
	if (search_run(&search) < 0 || (search.is_cut_off && search_run(&search) < 0))
		return op->fault.code;
	if (search_is_in_folder(&search) && search_find_links(&search) < 0)
		return op->fault.code;
	op->result = search_report(&search);
	return 0;
}
