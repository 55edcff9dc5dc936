#include "fs/context/former-ids.h"

#include <fcntl.h>
#include <string.h>

#include "base/io.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define FORMER_IDS_FORMAT 1
#define FILE_BYTES_MAX 16384

bool former_ids_have(const json_t *ids, const char *id)
{
	for (size_t i = 0; i < json_array_size(ids); i++) {
		if (strcmp(json_string_value(json_array_get(ids, i)), id) == 0)
			return true;
	}
	return false;
}

json_t *former_ids_parse(const char *text, size_t size, const char *own_id)
{
	AUTO(json_decref) json_t *file = json_loadb(text, size, 0, NULL), *ids = json_array();
	json_t *listed = json_object_get(file, "ids");

	if (json_integer_value(json_object_get(file, "format")) != FORMER_IDS_FORMAT ||
	    !json_is_array(listed) || json_array_size(listed) > FORMER_IDS_MAX)
		return NULL;
	for (size_t i = 0; i < json_array_size(listed); i++) {
		const char *id = json_string_value(json_array_get(listed, i));

		if (!id || context_id_flaw(id) ||
		    (strcmp(id, own_id) != 0 && !former_ids_have(ids, id) &&
		     json_array_append(ids, json_array_get(listed, i)) < 0))
			return NULL;
	}
	return TAKE(ids);
}

int former_ids_read(const struct volume *volume, int state_fd, const char *id, json_t **ret,
		    struct fault *fault)
{
	AUTO(close) int fd = open_beneath(state_fd, FORMER_IDS_FILE, O_RDONLY | O_NONBLOCK, 0);
	AUTO(free) char *text = NULL;
	size_t size = 0;
	int r = fd < 0 ? fd : io_read_all(fd, FILE_BYTES_MAX, &text, &size);

	*ret = r < 0 ? NULL : former_ids_parse(text, size, id);
	if (*ret || r == -ENOENT)
		return 0;
	if (r < 0 && r != -EFBIG)
		return fault_set(fault, r, "read the former ids of context \"%s\"", id);
	fault_say(fault, -EBADMSG,
		  "\"%s/" STATE_DIR "/" STATE_CONTEXTS "/%s/" FORMER_IDS_FILE
		  "\" is damaged, or is from a newer workfs",
		  volume->path, id);
	return fault_remedy(fault, "upgrade, or remove it to do without the context's former paths");
}

int former_ids_add(const struct context *draft, const char *old_id, json_t *warnings, struct fault *fault)
{
	AUTO(json_decref) json_t *ids = NULL, *file = NULL;
	AUTO(free) char *text = NULL;
	int r;

	if (former_ids_read(draft->volume, draft->state_fd, draft->id, &ids, fault) < 0) {
		fault->remedy[0] = 0;
		return fault->code == -EBADMSG
			       ? fault_say(fault, -EINVAL,
					   "its " FORMER_IDS_FILE " is damaged, or is from a newer workfs")
			       : fault->code;
	}
	if (strcmp(old_id, draft->id) == 0 || former_ids_have(ids, old_id))
		return 0;
	ids = ids ?: json_array();
	/* The first are a template's, and the last are those of recent work. */
	if (json_array_size(ids) == FORMER_IDS_MAX) {
		json_array_append_new(
			warnings,
			json_sprintf("stored paths with the id \"%s\" no longer work: a context keeps %d "
				     "former ids",
				     json_string_value(json_array_get(ids, FORMER_IDS_MAX / 2)),
				     FORMER_IDS_MAX));
		json_array_remove(ids, FORMER_IDS_MAX / 2);
	}
	if (json_array_append_new(ids, json_string(old_id)) == 0)
		file = json_pack("{s:i, s:O}", "format", FORMER_IDS_FORMAT, "ids", ids);
	text = json_dumps(file, 0);
	r = text ? file_replace(draft->state_fd, draft->state_fd, FORMER_IDS_FILE, text, NULL) : -ENOMEM;
	return r < 0 ? fault_set(fault, r, "write \"" FORMER_IDS_FILE "\"") : 0;
}
