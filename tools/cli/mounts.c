/* mount and unmount. */
#include "base/jsonx.h"
#include "tools/cli/commands.h"
#include "tools/client/print.h"
#include "tools/client/resolve.h"

int mount_run(struct client *client, struct fault *fault)
{
	AUTO(free) char *given = NULL;
	char path[PATH_MAX];
	int r = jsonx_bytes_get(json_object_get(client->args.params, "path"), &given);

	if (r == 0)
		r = resolve_path(given, path);
	if (r < 0)
		return fault_set(fault, r, "find the folder \"%s\"", given ? given : "");
	if (client_set(client, "path", jsonx_bytes(path), fault) < 0)
		return fault->code;
	return client_run_plain(client, fault);
}

void mount_print(const json_t *result)
{
	if (json_is_true(json_object_get(result, "read_only")))
		print_sentence("context {context_id} is at {path}/{context_id}, read-only", result);
	else
		print_sentence("context {context_id} is at {path}/{context_id}", result);
}

void unmount_print(const json_t *result)
{
	print_sentence("unmounted {path}", result);
	published_note(result);
}
