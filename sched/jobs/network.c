/* Sums up the proxy's events for the receipt's "network": a row for each verdict, host, port and rule. */
#include "sched/audit/audit.h"
#include "sched/jobs/job.h"

#define ROWS_MAX 64 /* for each verdict, so that refusals can't crowd out what was reached */

static json_t *job_network(struct job *job)
{
	if (!job->egress.summary)
		job->egress.summary = json_pack("{s:[], s:[], s:[], s:i, s:n}", "reached", "refused",
						"failed", "omitted", 0, "error");
	return job->egress.summary;
}

static json_t *member_or_null(const json_t *object, const char *key)
{
	return json_object_get(object, key) ?: json_null();
}

static void count_add(json_t *object, const char *key, json_int_t amount)
{
	json_object_set_new(object, key,
			    json_integer(json_integer_value(json_object_get(object, key)) + amount));
}

/* Adds the row if there is room. */
static json_t *row_find(json_t *rows, const json_t *event)
{
	json_t *host = member_or_null(event, "host"), *port = member_or_null(event, "port");
	json_t *rule = member_or_null(event, "rule"), *row;
	size_t i;

	json_array_foreach (rows, i, row) {
		if (json_equal(host, json_object_get(row, "host")) &&
		    json_equal(port, json_object_get(row, "port")) &&
		    json_equal(rule, json_object_get(row, "rule")))
			return row;
	}
	if (json_array_size(rows) >= ROWS_MAX)
		return NULL;
	row = json_pack("{s:O, s:O, s:O, s:O, s:[], s:i}", "host", host, "port", port, "rule", rule, "reason",
			member_or_null(event, "reason"), "credentials", "count", 0);
	return json_array_append_new(rows, row) < 0 ? NULL : row;
}

static void names_add(json_t *names, json_t *name)
{
	for (size_t i = 0; i < json_array_size(names); i++) {
		if (json_equal(json_array_get(names, i), name))
			return;
	}
	json_array_append(names, name);
}

void job_note_connection(struct job *job, const json_t *event)
{
	const char *verdict = json_string_value(json_object_get(event, "verdict"));
	const json_t *used = json_object_get(event, "credentials");
	json_t *network = job_network(job), *row = row_find(json_object_get(network, verdict ?: ""), event);

	audit_connection(job->active->id, job->id, event);
	if (!row) {
		count_add(network, "omitted", 1);
		return;
	}
	for (size_t i = 0; i < json_array_size(used); i++)
		names_add(json_object_get(row, "credentials"), json_array_get(used, i));
	count_add(row, "count", 1);
	count_add(row, "sent_bytes", json_integer_value(json_object_get(event, "sent")));
	count_add(row, "received_bytes", json_integer_value(json_object_get(event, "received")));
}

void job_note_network_error(struct job *job, const char *text)
{
	json_object_set_new(job_network(job), "error", jsonx_string(text));
}
