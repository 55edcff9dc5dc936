#include "fs/context/state-table.h"

#include <string.h>

#include "base/jsonx.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define GRANTS_VERSION 1
#define APPROVALS_VERSION 1

const struct state_table grant_table = { "grants.json", "grants", GRANTS_VERSION };
const struct state_table approval_table = { "approvals.json", "approvals", APPROVALS_VERSION };

int state_table_parse(const struct state_table *table, const char *text, size_t size, json_t **ret,
		      struct fault *fault)
{
	AUTO(json_decref) json_t *file = json_loadb(text, size, JSON_REJECT_DUPLICATES, NULL);
	json_int_t version = json_integer_value(json_object_get(file, "version"));
	json_t *entries = json_object_get(file, table->key);

	if (version > table->version)
		return fault_say(fault, -EPROTONOSUPPORT,
				 "it has version %lld, and this workfs knows only %d", version,
				 table->version);
	if (version < 1 || !json_is_array(entries))
		return fault_say(fault, -EIO, "it is damaged");
	*ret = json_incref(entries);
	return 0;
}

int state_table_blame(const struct state_table *table, const struct context *context, struct fault *fault)
{
	fault_wrap(fault, "read \"%s/%s\"", context->state_path, table->file);
	if (fault->code == -EPROTONOSUPPORT)
		return fault_remedy(fault, "upgrade workfs");
	fault->code = -EIO;
	return fault_remedy(fault, "restore it, or remove it to revoke its %s", table->key);
}

int state_table_read(const struct state_table *table, const struct context *context, json_t **ret,
		     struct fault *fault)
{
	AUTO(free) char *text = NULL;
	size_t size = 0;
	int r = storage_read_sized(context->volume, context->state_fd, table->file, STATE_TABLE_SIZE_MAX,
				   &text, &size);

	if (r == -ENOENT) {
		*ret = NULL;
		return 0;
	}
	if (r < 0)
		return fault_set(fault, r, "read \"%s/%s\"", context->state_path, table->file);
	return state_table_parse(table, text, size, ret, fault) < 0 ? state_table_blame(table, context, fault)
								    : 0;
}

static int table_write(const struct state_table *table, const struct context *context, json_t *entries,
		       struct fault *fault)
{
	AUTO(json_decref)
	json_t *file = json_pack("{s:i, s:O}", "version", table->version, table->key, entries);
	AUTO(free) char *text = file ? json_dumps(file, JSON_COMPACT) : NULL;
	int r = text ? 0 : -ENOMEM;

	if (text && strlen(text) > STATE_TABLE_SIZE_MAX)
		r = -EFBIG;
	r = r ?: file_replace(context->state_fd, context->state_fd, table->file, text, NULL);
	return r < 0 ? fault_set(fault, r, "write \"%s/%s\"", context->state_path, table->file) : 0;
}

int state_table_edit(const struct state_table *table, const struct context *context,
		     int (*edit)(json_t *entries, void *data, struct fault *fault), void *data,
		     struct fault *fault)
{
	AUTO(storage_unlock) int lock_fd = state_lock_edit(context->volume, context->state_fd, fault);
	AUTO(json_decref) json_t *entries = NULL;

	if (lock_fd < 0 || state_table_read(table, context, &entries, fault) < 0)
		return fault->code;
	if (!entries && !(entries = json_array()))
		return fault_set(fault, -ENOMEM, "change the %s", table->key);
	if (edit(entries, data, fault) < 0)
		return fault->code;
	return table_write(table, context, entries, fault);
}
