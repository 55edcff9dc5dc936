/* The grant commands. The client reads the files, so the daemon never opens a path that a caller names. */
#include <fcntl.h>
#include <string.h>

#include "base/io.h"
#include "base/jsonx.h"
#include "tools/cli/commands.h"
#include "tools/client/print.h"

#define SOURCE_MAX ((size_t)64 * 1024)

static int source_read(const char *path, json_t **ret, struct fault *fault)
{
	AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
	AUTO(free) char *text = NULL;
	size_t size = 0;
	int r;

	if (fd < 0)
		return fault_set(fault, -errno, "open \"%s\"", path);
	r = io_read_all(fd, SOURCE_MAX, &text, &size);
	if (r == -EFBIG)
		return fault_say(fault, r, "\"%s\" has more than %zu bytes", path, SOURCE_MAX);
	if (r < 0)
		return fault_set(fault, r, "read \"%s\"", path);
	if (memchr(text, 0, size) || !jsonx_is_utf8(text, size))
		return fault_say(fault, -EINVAL, "\"%s\" is not UTF-8 text", path);
	*ret = json_stringn(text, size);
	return 0;
}

int grant_add_run(struct client *client, struct fault *fault)
{
	json_t *files = json_object_get(client->args.params, "files"), *path;
	const char *name;

	json_object_foreach (files, name, path) {
		AUTO(free) char *source = NULL;
		json_t *text = NULL;

		if (jsonx_bytes_get(path, &source) < 0)
			return fault_set(fault, -ENOMEM, "read --file");
		if (source_read(source, &text, fault) < 0)
			return fault->code;
		if (json_object_set_new(files, name, text) < 0)
			return fault_set(fault, -ENOMEM, "read \"%s\"", source);
	}
	return client_run_plain(client, fault);
}

void grants_print(const json_t *grants)
{
	for (size_t i = 0; i < json_array_size(grants); i++) {
		if (i > 0)
			putchar('\n');
		print_fields(json_array_get(grants, i));
	}
}

void grant_print_revoked(const json_t *result)
{
	const json_t *jobs = json_object_get(result, "jobs");

	print_sentence("revoked grant {id}; no job holds it now", result);
	for (size_t i = 0; i < json_array_size(jobs); i++) {
		fputs("ended job ", stdout);
		print_value(json_array_get(jobs, i), TEXT_WHOLE);
		putchar('\n');
	}
}
