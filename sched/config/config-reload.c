/* What a running daemon can take up of a changed workfs.json. */
#include <stdio.h>
#include <string.h>

#include "sched/config/config.h"

#define KEY_SIZE 256

struct fixed_key {
	const char *name;
	size_t offset, size; /* a size of 0: a string, or NULL */
};

#define VALUE(member) offsetof(struct config, member), sizeof(((struct config *)NULL)->member)
#define STRING(member) offsetof(struct config, member), 0

/* Views, leases, listeners or threads that exist are built on these. */
static const struct fixed_key fixed_keys[] = {
	{ "sharing", VALUE(is_exclusive) },
	{ "single_node", VALUE(is_single_node) },
	{ "event_loop", VALUE(event_loop) },
	{ "view", VALUE(binds) },
	{ "stage_dir", STRING(stage_dir) },
	{ "node", STRING(node) },
	{ "advertise_address", STRING(advertise_address) },
	{ "audit_log", STRING(audit_log) },
	{ "audit_commands", VALUE(audit_commands) },
	{ "isolation", VALUE(isolation.mode) },
	{ "job_uid", VALUE(job_uid) },
	{ "job_gid", VALUE(job_gid) },
	{ "limits.means", VALUE(limits.means) },
	{ "http.listen", STRING(http.listen) },
	{ "http.max_header_bytes", VALUE(http.max_header_bytes) },
	{ "http.max_url_bytes", VALUE(http.max_url_bytes) },
	{ "kubernetes.claim", STRING(kubernetes.claim) },
	{ "kubernetes.max_size", VALUE(kubernetes.max_bytes) },
	{ "kubernetes.grow_at_percent", VALUE(kubernetes.grow_at_percent) },
	{ "kubernetes.check_interval_seconds", VALUE(kubernetes.check_interval_ms) },
	{ "kubernetes.recover", VALUE(kubernetes.recovers) },
	{ "kubernetes.service_account_dir", STRING(kubernetes.account_dir) },
};

/* Returns 1 if it differed. */
static int key_restore(const struct fixed_key *key, struct config *config, const struct config *running)
{
	void *field = (char *)config + key->offset;
	const void *kept = (const char *)running + key->offset;
	const char *old_text;
	char **text = field;

	if (key->size > 0) {
		bool differs = memcmp(field, kept, key->size) != 0;

		memcpy(field, kept, key->size);
		return differs;
	}
	old_text = *(char *const *)kept;
	if (strcmp(*text ?: "", old_text ?: "") == 0)
		return 0;
	free(*text);
	*text = old_text ? strdup(old_text) : NULL;
	return old_text && !*text ? -ENOMEM : 1;
}

static bool key_is_fixed(const char *name)
{
	for (size_t i = 0; i < COUNT_OF(fixed_keys); i++) {
		if (strcmp(name, fixed_keys[i].name) == 0)
			return true;
	}
	return false;
}

/* The members of the file, with those of its objects as "OBJECT.KEY". */
static json_t *source_flatten(json_t *source)
{
	json_t *flat = json_object(), *value, *inner;
	const char *name, *inner_name;
	char key[KEY_SIZE];

	json_object_foreach (source, name, value) {
		if (name[0] != '_' && !json_is_object(value))
			json_object_set(flat, name, value);
		json_object_foreach (value, inner_name, inner) {
			snprintf(key, sizeof(key), "%s.%s", name, inner_name);
			if (name[0] != '_' && inner_name[0] != '_')
				json_object_set(flat, key, inner);
		}
	}
	return flat;
}

static json_t *keys_changed(const struct config *config, const struct config *running)
{
	AUTO(json_decref) json_t *now = source_flatten(config->source);
	AUTO(json_decref) json_t *before = source_flatten(running->source);
	AUTO(json_decref) json_t *all = json_copy(now);
	json_t *changed = json_array(), *unused;
	const char *name;

	json_object_update(all, before);
	json_object_foreach (all, name, unused) {
		if (!key_is_fixed(name) &&
		    !json_equal(json_object_get(now, name), json_object_get(before, name)))
			json_array_append_new(changed, json_string(name));
	}
	return changed;
}

json_t *config_succeed(struct config *config, const struct config *running, const struct config *first)
{
	AUTO(json_decref) json_t *restart = json_array();

	for (size_t i = 0; i < COUNT_OF(fixed_keys); i++) {
		int r = key_restore(&fixed_keys[i], config, running);

		if (r < 0 || (r > 0 && json_array_append_new(restart, json_string(fixed_keys[i].name)) < 0))
			return NULL;
	}
	if (credentials_inherit_environment(config->credentials, first->credentials, restart) < 0)
		return NULL;
	return json_pack("{s:o, s:O}", "changed", keys_changed(config, running), "needs_restart", restart);
}
