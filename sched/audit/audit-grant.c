/* A change of grant or standing approval is User Access Management, with the context as the user. */
#include "sched/audit/audit.h"
#include "sched/audit/ocsf.h"
#include "sched/audit/sink.h"

enum {
	ACCESS_ASSIGN = 1,
	ACCESS_REVOKE = 2,
};

/* Adds "KIND:NAME" for each string of an array. */
static int privileges_add(json_t *privileges, const char *kind, json_t *names)
{
	json_t *value;
	size_t i;
	int r = 0;

	json_array_foreach (names, i, value) {
		if (json_is_string(value))
			r |= json_array_append_new(privileges,
						   json_sprintf("%s:%s", kind, json_string_value(value)));
	}
	return r;
}

static json_t *grant_privileges(const json_t *grant)
{
	json_t *privileges = json_array();

	if (privileges_add(privileges, "credential", json_object_get(grant, "credentials")) < 0 ||
	    privileges_add(privileges, "endpoint", json_object_get(grant, "endpoints")) < 0 ||
	    privileges_add(privileges, "file", json_object_get(grant, "files")) < 0 ||
	    privileges_add(privileges, "env", json_object_get(grant, "env")) < 0)
		json_decref(TAKE(privileges));
	return privileges;
}

/* Takes privileges. */
static void access_send(const char *code, bool is_added, const char *context, const char *by,
			json_t *privileges, const char *type, const char *id)
{
	struct ocsf_event event = {
		.code = code,
		.class = OCSF_USER_ACCESS,
		.activity = is_added ? ACCESS_ASSIGN : ACCESS_REVOKE,
		.activity_name = is_added ? "Assign Privileges" : "Revoke Privileges",
		.status = OCSF_SUCCESS,
		.severity = OCSF_INFORMATIONAL,
		.context = context,
		.user = by,
	};

	ocsf_send(&event, json_pack("{s:{s:s, s:i, s:s}, s:o, s:[{s:s, s:s}]}", "user", "name", context,
				    "type_id", 99, "type", "Context", "privileges", privileges, "resources",
				    "type", type, "uid", id ?: "unknown"));
}

void audit_grant(const json_t *grant, bool is_added, const char *by)
{
	if (sink_is_open())
		access_send(is_added ? "grant.add" : "grant.revoke", is_added,
			    ocsf_text_of(grant, "context") ?: "*", by, grant_privileges(grant), "grant",
			    ocsf_text_of(grant, "id"));
}

void audit_standing(const char *context, const json_t *approval, bool is_added, const char *by)
{
	if (sink_is_open())
		access_send(
			is_added ? "approval.add" : "approval.revoke", is_added, context, by,
			json_pack("[o]", json_sprintf("job:%s", ocsf_text_of(approval, "job") ?: "unknown")),
			"approval", ocsf_text_of(approval, "id"));
}
