#include "fs/context/grant-table.h"

#include <string.h>

#include "base/jsonx.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define GRANTS_FILE "grants.json"
#define GRANTS_VERSION 1

int grant_table_parse(const char *text, size_t size, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *file = json_loadb(text, size, JSON_REJECT_DUPLICATES, NULL);
	json_int_t version = json_integer_value(json_object_get(file, "version"));
	json_t *grants = json_object_get(file, "grants");

	if (version > GRANTS_VERSION)
		return fault_say(fault, -EPROTONOSUPPORT,
				 "it has version %lld, and this workfs knows only %d", version,
				 GRANTS_VERSION);
	if (version < 1 || !json_is_array(grants))
		return fault_say(fault, -EIO, "it is damaged");
	*ret = json_incref(grants);
	return 0;
}

int grant_table_blame(const struct context *context, struct fault *fault)
{
	fault_wrap(fault, "read \"%s/" GRANTS_FILE "\"", context->state_path);
	if (fault->code == -EPROTONOSUPPORT)
		return fault_remedy(fault, "upgrade workfs");
	fault->code = -EIO;
	return fault_remedy(fault, "restore it, or remove it to revoke its grants");
}

int grant_table_read(const struct context *context, json_t **ret, struct fault *fault)
{
	AUTO(free) char *text = NULL;
	size_t size = 0;
	int r = storage_read_sized(context->volume, context->state_fd, GRANTS_FILE, GRANT_TABLE_SIZE_MAX,
				   &text, &size);

	if (r == -ENOENT) {
		*ret = NULL;
		return 0;
	}
	if (r < 0)
		return fault_set(fault, r, "read \"%s/" GRANTS_FILE "\"", context->state_path);
	return grant_table_parse(text, size, ret, fault) < 0 ? grant_table_blame(context, fault) : 0;
}

static int table_write(const struct context *context, json_t *grants, struct fault *fault)
{
	AUTO(json_decref) json_t *file = json_pack("{s:i, s:O}", "version", GRANTS_VERSION, "grants", grants);
	AUTO(free) char *text = file ? json_dumps(file, JSON_COMPACT) : NULL;
	int r = text ? 0 : -ENOMEM;

	if (text && strlen(text) > GRANT_TABLE_SIZE_MAX)
		r = -EFBIG;
	r = r ?: file_replace(context->state_fd, context->state_fd, GRANTS_FILE, text, NULL);
	return r < 0 ? fault_set(fault, r, "write \"%s/" GRANTS_FILE "\"", context->state_path) : 0;
}

int grant_table_edit(const struct context *context,
		     int (*edit)(json_t *grants, void *data, struct fault *fault), void *data,
		     struct fault *fault)
{
	AUTO(storage_unlock) int lock_fd = state_lock_edit(context->volume, context->state_fd, fault);
	AUTO(json_decref) json_t *grants = NULL;

	if (lock_fd < 0 || grant_table_read(context, &grants, fault) < 0)
		return fault->code;
	if (!grants && !(grants = json_array()))
		return fault_set(fault, -ENOMEM, "change the grants");
	if (edit(grants, data, fault) < 0)
		return fault->code;
	return table_write(context, grants, fault);
}
