/* Where ripgrep works for a search, and with which arguments. */
#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "sched/files/search.h"

#define WAY_MAX 256

static bool folder_has(int fd, const char *name)
{
	struct stat st;

	return fstatat(fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0;
}

static void argument_add(json_t *arguments, const char *option, const char *value)
{
	AUTO(free) char *text = NULL;

	if (!value || asprintf(&text, "%s%s", option, value) < 0)
		text = NULL;
	/* One that is missing spoils the list. */
	json_array_append_new(arguments, text ? json_string_nocheck(text) : json_null());
}

/*
 * A folder in a view has no path by which ripgrep could find the .gitignore files above it. So it starts at
 * the highest folder of the repository that has one.
 */
static int search_find_base(struct search *search)
{
	AUTO(place_close) struct place above = PLACE_NONE;
	AUTO(close) int fd = -1;
	char path[PATH_MAX];

	fd_close(&search->base_fd);
	memcpy(path, search->place->path, sizeof(path));
	for (; place_find(search->op, path[0] ? path : "/", 0, &above) >= 0; path_pop(path)) {
		fd_close(&fd);
		fd = open_beneath(above.dir_fd, above.name, O_PATH | O_DIRECTORY, 0);
		if (fd < 0)
			return path_fail(search->op, fd, "search", path, 0);
		if (search->base_fd < 0 || folder_has(fd, ".gitignore")) {
			fd_close(&search->base_fd);
			search->base_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
			memcpy(search->base_path, path, sizeof(path));
		}
		if (search->request->no_ignore || search->is_cut_off || folder_has(fd, ".git"))
			break;
	}
	return search->base_fd < 0 ? path_fail(search->op, -ESTALE, "search", search->place->path, 0) : 0;
}

/*
 * Keeps it on the way from the base to the start, by leaving out the names that begin differently: for "ab"
 * that is "[!a]*", "a[!b]*" and "ab?*". What it finds elsewhere all the same is dropped.
 */
static void arguments_add_way(const struct search *search, json_t *arguments)
{
	char way[WAY_MAX + 1] = "", glob[WAY_MAX + 8];
	bool is_plain = true; /* the name so far */
	size_t size = 0;

	for (const char *at = search->start; search->start[0] && size < WAY_MAX; at++) {
		bool is_end = !*at || *at == '/';

		is_plain &= is_end || isalnum((unsigned char)*at) || strchr("._-", *at);
		if (is_end)
			snprintf(glob, sizeof(glob), "%s?*", way);
		else
			snprintf(glob, sizeof(glob), "%s[!%c]*", way, *at);
		if (is_plain)
			argument_add(arguments, "--glob=!/", glob);
		if (!*at)
			break;
		if (is_plain || is_end)
			way[size++] = *at;
		else if (size == 0 || way[size - 1] != '*')
			way[size++] = '*';
		is_plain |= is_end;
	}
}

static void arguments_add(json_t *arguments, const char *const *words)
{
	for (; *words; words++)
		argument_add(arguments, *words, "");
}

#define ARGUMENTS_ADD(arguments, ...) arguments_add((arguments), (const char *const[]){ __VA_ARGS__, NULL })

static void arguments_add_walk(const struct search *search, json_t *arguments)
{
	const char *in_volume = path_beneath(search->place->path, search->op->volume_path);

	ARGUMENTS_ADD(arguments, "--hidden", "--glob=!.git", "--no-require-git", "--no-ignore-parent",
		      "--no-ignore-global", "--no-ignore-exclude", "--no-ignore-messages");
	if (search->request->no_ignore) {
		ARGUMENTS_ADD(arguments, "--no-ignore");
	} else {
		ARGUMENTS_ADD(arguments, "--glob=!node_modules/", "--glob=!.venv/");
		if (search_has_pattern(search))
			ARGUMENTS_ADD(arguments, "--max-filesize=100M");
		if (in_volume && strcmp(in_volume, search->request->context) == 0)
			ARGUMENTS_ADD(arguments, "--glob=!/" CONTEXT_HOME, "--glob=!/" CONTEXT_SCRATCH);
	}
	/* This only spares it reading files whose matches would be dropped. */
	for (size_t i = 0; search_has_pattern(search) && i < search->glob.count; i++) {
		AUTO(free) char *outline = search_glob_outline(&search->glob, i);

		argument_add(arguments, "--type-add=wanted:", outline);
		if (i == 0)
			ARGUMENTS_ADD(arguments, "--type=wanted");
	}
}

/* The names of a rule from the given one on, as a glob of ripgrep's for folders. */
static void argument_add_denied(json_t *arguments, const struct glob *glob, unsigned first)
{
	AUTO(buffer_clear) struct buffer text = { 0 };
	unsigned end = glob->count;
	int r = 0;

	while (end > first && (glob->spans >> (end - 1) & 1))
		end--;
	for (unsigned i = first; i < end; i++) {
		for (const char *at = glob->names[i], *stop = strchrnul(at, '/'); at < stop; at++) {
			bool is_quoted = *at == '\\' && at + 1 < stop;

			at += is_quoted;
			if (is_quoted || strchr("{}\\", *at) ||
			    (*at == '[' && (stop - at < 3 || !memchr(at + 2, ']', stop - at - 2))))
				r = r ?: buffer_append(&text, "\\", 1);
			r = r ?: buffer_append(&text, at, 1);
		}
		r = r ?: buffer_append(&text, "/", 1);
	}
	if (end > first && jsonx_is_utf8(buffer_front(&text), buffer_size(&text)))
		argument_add(arguments, "--glob=!/",
			     r || buffer_append(&text, "", 1) ? NULL : buffer_front(&text));
}

/*
 * A view that is older than a rule lets a file call open a folder that it covers, and refuses to list it.
 * ripgrep 13 would try that again and again until the search's time is up, so it is told to keep out.
 */
static void arguments_add_denials(const struct search *search, json_t *arguments)
{
	const struct rules *rules = search->op->rules;
	char inner[VIEW_PATH_SIZE];

	if (!rules || !path_in_view(search->op, search->base_path, inner))
		return;
	for (const struct rule *rule = rules->items; rule < rules->items + rules->count; rule++) {
		uint64_t state = rule->denies & DENY_READ ? rule_state(rule, inner) : 0;

		for (unsigned i = 0; state != RULE_COVERED && i < rule->glob.count; i++) {
			if (state >> i & 1)
				argument_add_denied(arguments, &rule->glob, i);
		}
	}
}

/* Whether a regular expression has one of these after a backslash. The list ends with NULL. */
static bool pattern_has_escape(const char *pattern, const char *const *escapes)
{
	for (const char *at = pattern; (at = strchr(at, '\\')) && at[1]; at += 2) {
		for (const char *const *escape = escapes; *escape; escape++) {
			if (strncmp(at + 1, *escape, strlen(*escape)) == 0)
				return true;
		}
	}
	return false;
}

/* No expression could match a carriage return that ends a line with --crlf, nor a NUL without --text. */
static void arguments_add_regex(const char *pattern, json_t *arguments)
{
	static const char *const returns[] = { "r", "x0d", "x0D", "015", "u000d", "u000D", NULL };
	static const char *const nuls[] = { "x00", "x{0}", "0", "u0000", NULL };

	ARGUMENTS_ADD(arguments, "--engine=auto");
	if (!strchr(pattern, '\r') && !pattern_has_escape(pattern, returns))
		ARGUMENTS_ADD(arguments, "--crlf");
	if (pattern_has_escape(pattern, nuls))
		ARGUMENTS_ADD(arguments, "--text");
}

static void arguments_add_pattern(const struct search *search, json_t *arguments)
{
	const struct file_request *request = search->request;
	char lines[32];

	ARGUMENTS_ADD(arguments, "--file=-", "--line-number", "--column", "--with-filename", "--no-heading",
		      "--no-context-separator", "--no-mmap", "--line-buffered", "--binary");
	if (request->regex)
		arguments_add_regex(request->pattern, arguments);
	else
		ARGUMENTS_ADD(arguments, "--fixed-strings");
	if (request->ignore_case)
		ARGUMENTS_ADD(arguments, "--ignore-case");
	snprintf(lines, sizeof(lines), "%lld", (long long)request->context_lines);
	if (request->context_lines > 0)
		argument_add(arguments, "--context=", lines);
}

/* Not --sort, with which it lists even the folders that it is to keep out of. */
int search_plan(struct search *search, json_t *arguments)
{
	ARGUMENTS_ADD(arguments, "rg", "--no-config", "--null", "--debug", "--threads=1");
	if (search_has_pattern(search))
		arguments_add_pattern(search, arguments);
	else
		ARGUMENTS_ADD(arguments, "--files");
	if (!search_is_in_folder(search)) {
		search->base_fd = fd_take(&search->place->dir_fd);
		memcpy(search->base_path, search->place->path, sizeof(search->base_path));
		path_pop(search->base_path);
		search->start = path_beneath(search->place->path, search->base_path);
		ARGUMENTS_ADD(arguments, "--text");
		argument_add(arguments, "./", search->start);
		return 0;
	}
	if (search_find_base(search) < 0)
		return search->op->fault.code;
	search->start = path_beneath(search->place->path, search->base_path);
	arguments_add_walk(search, arguments);
	arguments_add_way(search, arguments);
	arguments_add_denials(search, arguments);
	ARGUMENTS_ADD(arguments, "./");
	return 0;
}
