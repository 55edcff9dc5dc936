#include <string.h>

#include "base/jsonx.h"
#include "fs/context/state-table.h"
#include "sched/jobs/grant.h"
#include "sched/jobs/standing.h"
#include "tests/fuzz/fuzz.h"

static void grant_use(const json_t *grants, const json_t *grant)
{
	AUTO(json_decref) json_t *summary = grant_summarize(grant);

	if (!summary || strlen(grant_id(grant)) != GRANT_ID_SIZE - 1 ||
	    !grants_find(grants, grant_id(grant), NULL))
		abort();
	for (size_t i = 0; i < json_array_size(json_object_get(summary, "files")); i++) {
		const char *path = json_string_value(json_array_get(json_object_get(summary, "files"), i));
		const char *name = path + strlen(GRANT_FOLDER "/");

		if (!name[0] || name[0] == '.' || strchr(name, '/'))
			abort();
	}
}

static void try_approvals(const char *text, size_t size)
{
	AUTO(judgement_clear) struct judgement judgement = { 0 };
	AUTO(json_decref) json_t *approvals = NULL;
	const json_t *approval;
	struct fault fault;
	size_t i;

	if (state_table_parse(&approval_table, text, size, &approvals, &fault) < 0 ||
	    standing_check(approvals, &fault) < 0)
		return;
	json_array_foreach (approvals, i, approval) {
		if (approval_is_for(approval, "command", "ls") && approval_lifts(approval, "Bash") &&
		    judgement_allow_by(&judgement, approval) < 0)
			abort();
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(json_decref)
	json_t *grants = NULL, *expanded = NULL, *placeholders = json_pack("{s:s}", "a", "b");
	AUTO(free) char *text = strndup((const char *)data, size);
	struct fault fault;

	try_approvals((const char *)data, size);
	if (text && grant_expand(text, placeholders, &expanded, &fault) == 0 &&
	    json_string_length(expanded) > strlen(text))
		abort();
	if (state_table_parse(&grant_table, (const char *)data, size, &grants, &fault) < 0)
		return 0;
	for (size_t i = 0; i < json_array_size(grants); i++) {
		if (grant_check(json_array_get(grants, i), &fault) < 0)
			break;
		grant_use(grants, json_array_get(grants, i));
	}
	return 0;
}
