/* Both routes walk a tree, a page of file.list at a time, and answer with one array. Links are not followed.
 */
#include <string.h>

#include "api/opensandbox/adapter.h"
#include "base/path.h"
#include "sched/files/search-glob.h"

#define ENTRIES_MAX 20000

struct walk {
	json_t *folders; /* a stack of [path, depth] to list */
	json_t *folder;  /* the one being listed */
	json_t *found;
	char *root;
	struct search_glob glob; /* for a search, which finds no folders */
	int64_t max_depth;
};

static bool walk_wants(const struct walk *walk, const char *path, bool is_folder)
{
	const char *relative = path_beneath(path, walk->root);

	return walk->glob.count == 0 ||
	       (!is_folder && relative && search_glob_matches(&walk->glob, relative));
}

static int walk_take(struct walk *walk, const json_t *entry)
{
	json_int_t depth = json_integer_value(json_array_get(walk->folder, 1));
	bool is_folder = string_is(entry, "type", "directory");
	AUTO(free) char *path = NULL;

	if (jsonx_bytes_get(json_object_get(entry, "path"), &path) < 0)
		return -ENOMEM;
	if (depth <= walk->max_depth && walk_wants(walk, path, is_folder) &&
	    json_array_append_new(walk->found, file_info(entry)) < 0)
		return -ENOMEM;
	if (is_folder && depth < walk->max_depth &&
	    json_array_append_new(walk->folders,
				  json_pack("[O, I]", json_object_get(entry, "path"), depth + 1)) < 0)
		return -ENOMEM;
	return json_array_size(walk->found) + json_array_size(walk->folders) > ENTRIES_MAX ? -E2BIG : 0;
}

/* A folder's entries come right after it. */
static int compare_entries(const void *left_entry, const void *right_entry)
{
	const char *left = string_or_null(*(json_t *const *)left_entry, "path");
	const char *right = string_or_null(*(json_t *const *)right_entry, "path");

	while (*left && *left == *right)
		left++, right++;
	return (*left == '/' ? 1 : (unsigned char)*left * 2) -
	       (*right == '/' ? 1 : (unsigned char)*right * 2);
}

static json_t *entries_sorted(const json_t *found)
{
	size_t count = json_array_size(found);
	AUTO(free) json_t **entries = calloc(count + 1, sizeof(json_t *));
	AUTO(json_decref) json_t *sorted = json_array();

	if (!entries)
		return NULL;
	for (size_t i = 0; i < count; i++)
		entries[i] = json_array_get(found, i);
	qsort(entries, count, sizeof(json_t *), compare_entries);
	for (size_t i = 0; i < count; i++) {
		if (json_array_append(sorted, entries[i]) < 0)
			return NULL;
	}
	return TAKE(sorted);
}

static void walk_go_on(struct exchange *exchange, struct walk *walk, json_t *cursor);

static void walk_on_page(struct exchange *exchange, void *data, const json_t *page, const struct fault *fault)
{
	const json_t *entries = json_object_get(page, "entries");
	struct walk *walk = data;
	int r = 0;

	/* Beneath the root, a folder may have gone since, or be closed to jobs. */
	if (fault && (!walk->root || (fault->code != -ENOENT && fault->code != -EACCES))) {
		exchange_fail(exchange, fault);
		return;
	}
	if (!walk->root)
		r = jsonx_bytes_get(json_object_get(page, "path"), &walk->root);
	for (size_t i = 0; r >= 0 && i < json_array_size(entries); i++)
		r = walk_take(walk, json_array_get(entries, i));
	if (r == -E2BIG)
		exchange_refuse(exchange, 413, "there are over %d entries (ask for a smaller folder)",
				ENTRIES_MAX);
	else if (r < 0)
		exchange_reply_json(exchange, 500, NULL);
	else
		walk_go_on(exchange, walk,
			   member_is_set(page, "next_cursor") ? json_object_get(page, "next_cursor") : NULL);
}

static void walk_go_on(struct exchange *exchange, struct walk *walk, json_t *cursor)
{
	static const struct bridge_hooks hooks = { .finish = walk_on_page };
	size_t count = json_array_size(walk->folders);

	if (!cursor && count == 0) {
		exchange_reply_json(exchange, 200, entries_sorted(walk->found));
		return;
	}
	if (!cursor) {
		json_decref(walk->folder);
		walk->folder = json_incref(json_array_get(walk->folders, count - 1));
		json_array_remove(walk->folders, count - 1);
	}
	adapter_call(exchange, "file.list",
		     json_pack("{s:O, s:O*}", "path", json_array_get(walk->folder, 0), "cursor", cursor),
		     &hooks, walk);
}

static void walk_clear(void *memory)
{
	struct walk *walk = memory;

	json_decref(walk->folders);
	json_decref(walk->folder);
	json_decref(walk->found);
	free(walk->root);
	auto_search_glob_clear(&walk->glob);
}

static void walk_start(struct exchange *exchange, const char *pattern, int64_t max_depth)
{
	struct walk *walk = exchange_alloc(exchange, sizeof(*walk), walk_clear);
	const char *path = exchange_query(exchange, "path");
	struct fault fault;

	if (!walk)
		return;
	if (!path) {
		exchange_refuse(exchange, 400, "the query needs a path");
		return;
	}
	*walk = (struct walk){ .folders = json_pack("[[o, i]]", jsonx_bytes(path), 1),
			       .found = json_array(),
			       .max_depth = max_depth };
	if (pattern && search_glob_parse(pattern, false, &walk->glob, &fault) < 0)
		exchange_refuse(exchange, 400, "%s", fault.text);
	else if (walk->folders)
		walk_go_on(exchange, walk, NULL);
	else
		exchange_reply_json(exchange, 500, NULL);
}

void folders_list(struct exchange *exchange, const json_t *sandbox)
{
	int64_t depth = 1;

	(void)sandbox;
	if (adapter_query_count(exchange, "depth", 0, &depth))
		walk_start(exchange, NULL, depth);
}

void files_search(struct exchange *exchange, const json_t *sandbox)
{
	const char *pattern = exchange_query(exchange, "pattern");

	(void)sandbox;
	walk_start(exchange, pattern && pattern[0] ? pattern : "**", INT64_MAX);
}
