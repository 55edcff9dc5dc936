#include "api/rossoctl/rossoctl.h"

#include <string.h>
#include <sys/stat.h>

#include "api/common/file-status.h"
#include "api/common/text.h"
#include "api/http/bridge.h"
#include "base/jsonx.h"
#include "base/path.h"

#define CONTENT_SIZE_MAX (1 << 20)
#define ENTRIES_MAX 20000

struct browse {
	const char *path;
	struct buffer content;
	json_t *entries;
	bool is_over;
};

/* The browser knows only these statuses for a bad path. */
static void browse_fail(struct exchange *exchange, const struct fault *fault)
{
	if (fault->code == -ENOTDIR)
		exchange_fail_as(exchange, 404, fault);
	else if (fault->code == -EACCES || fault->code == -ELOOP)
		exchange_fail_as(exchange, 400, fault);
	else
		exchange_fail(exchange, fault);
}

static json_t *browse_params(const struct exchange *exchange, const struct browse *browse, json_t *cursor)
{
	return json_pack("{s:o, s:o, s:O*}", "context", jsonx_bytes(exchange_value(exchange, "context")),
			 "path", jsonx_bytes(browse->path), "cursor", cursor);
}

static json_t *entry_json(const json_t *status)
{
	const char *type = json_string_value(json_object_get(status, "type"));
	bool is_folder = strcmp(type, "directory") == 0;
	char text[] = "-rwxrwxrwx";
	int mode = file_mode(status);

	if (is_folder || strcmp(type, "symlink") == 0)
		text[0] = is_folder ? 'd' : 'l';
	for (int i = 0; i < 9; i++) {
		if (!(mode & S_IRUSR >> i))
			text[1 + i] = '-';
	}
	for (int i = 0; i < 3; i++) {
		if (mode & S_ISUID >> i)
			text[3 + 3 * i] = (mode & S_IXUSR >> 3 * i ? "sst" : "SST")[i];
	}
	return json_pack("{s:o, s:o, s:s, s:O, s:O, s:s}", "name", file_text(status, "name"), "path",
			 file_text(status, "path"), "type", is_folder ? "directory" : "file", "size",
			 json_object_get(status, "size"), "modified", json_object_get(status, "modified"),
			 "permissions", text);
}

static void browse_on_page(struct exchange *exchange, void *data, const json_t *page,
			   const struct fault *fault)
{
	static const struct bridge_hooks hooks = { .finish = browse_on_page };
	json_t *cursor = json_object_get(page, "next_cursor"), *entry;
	struct browse *browse = data;
	size_t i;

	json_array_foreach (json_object_get(page, "entries"), i, entry) {
		if (json_array_append_new(browse->entries, entry_json(entry)) < 0)
			json_decref(TAKE(browse->entries));
	}
	if (fault)
		browse_fail(exchange, fault);
	else if (json_array_size(browse->entries) > ENTRIES_MAX)
		exchange_refuse(exchange, 413, "the folder has over %d entries", ENTRIES_MAX);
	else if (cursor && !json_is_null(cursor))
		bridge_call(exchange, "file.list", browse_params(exchange, browse, cursor), &hooks, browse);
	else
		exchange_reply_json(
			exchange, 200,
			json_pack("{s:o, s:O}", "path", file_text(page, "path"), "entries", browse->entries));
}

static void browse_on_open(struct exchange *exchange, void *data, const json_t *status)
{
	json_int_t size = number_at(status, "size");
	struct browse *browse = data;

	browse->is_over = size > CONTENT_SIZE_MAX;
	if (browse->is_over)
		exchange_refuse(exchange, 413,
				"the file has %" JSON_INTEGER_FORMAT " bytes, and the limit is %d", size,
				CONTENT_SIZE_MAX);
}

static void browse_on_bytes(struct exchange *exchange, void *data, int stream, const char *bytes, size_t size)
{
	struct browse *browse = data;

	(void)stream;
	if (!browse->is_over && buffer_append(&browse->content, bytes, size) < 0) {
		browse->is_over = true;
		exchange_reply_json(exchange, 500, NULL);
	}
}

static void browse_on_read(struct exchange *exchange, void *data, const json_t *status,
			   const struct fault *fault)
{
	static const struct bridge_hooks hooks = { .finish = browse_on_page };
	struct browse *browse = data;

	if (fault && fault->code == -EISDIR)
		bridge_call(exchange, "file.list", browse_params(exchange, browse, NULL), &hooks, browse);
	else if (fault)
		browse_fail(exchange, fault);
	else
		exchange_reply_json(
			exchange, 200,
			json_pack("{s:o, s:o, s:O, s:O, s:s, s:s}", "path", file_text(status, "path"),
				  "content",
				  jsonx_text(buffer_front(&browse->content), buffer_size(&browse->content)),
				  "size", json_object_get(status, "size"), "modified",
				  json_object_get(status, "modified"), "type", "file", "encoding", "utf-8"));
}

/* The browser starts at "/", which is the context's folder. It then asks for the paths that it was given. */
static const char *browse_path(const struct exchange *exchange)
{
	const char *volume = exchange_service(exchange)->scheduler->node.volume->path;
	const char *path = exchange_query(exchange, "path");

	if (path && path[0] == '/' && !path_beneath(path, volume) && !path_beneath(path, "/tmp"))
		path += strspn(path, "/");
	return path && path[0] ? path : ".";
}

static void browse_clear(void *memory)
{
	struct browse *browse = memory;

	buffer_clear(&browse->content);
	json_decref(browse->entries);
}

static void browse_start(struct exchange *exchange)
{
	static const struct bridge_hooks hooks = {
		.progress = browse_on_open,
		.output = browse_on_bytes,
		.finish = browse_on_read,
	};
	struct browse *browse = exchange_alloc(exchange, sizeof(*browse), browse_clear);

	if (!browse)
		return;
	browse->path = browse_path(exchange);
	browse->entries = json_array();
	bridge_call(exchange, "file.read", browse_params(exchange, browse, NULL), &hooks, browse);
}

static json_t *word_error(int status, const struct fault *fault)
{
	(void)status;
	return json_pack("{s:o}", "detail", jsonx_string(FAULT_MESSAGE(fault)));
}

static const struct http_route routes[] = {
	{ "GET", "/api/v1/sandbox/{namespace}/files/{agent}/{context}", HTTP_BODY_NONE,
	  .handle = browse_start },
	{ 0 },
};

const struct http_adapter rossoctl_adapter = { .routes = routes, .word_error = word_error };
