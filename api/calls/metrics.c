#include "api/calls/metrics.h"

#include <inttypes.h>
#include <string.h>
#include <sys/statvfs.h>

#include "api/common/text.h"
#include "base/jsonx.h"
#include "base/timestamp.h"
#include "base/utf8.h"
#include "sched/context/volume-task.h"

#define LABEL_MAX 256
#define SCRAPES_MAX 32 /* each has a thread, which a volume that hangs would keep */

struct scrape {
	struct volume_task task;
	FILE *out;
	char *text;
	size_t size;
};

static unsigned scrapes_under_way;

/* Cuts a long value between two characters. NULL gives an empty one. */
static void write_label(FILE *out, const char *name, const char *given)
{
	const char *value = given ?: "";
	size_t size = strnlen(value, LABEL_MAX);

	while (size > 0 && byte_continues(value[size]))
		size--;
	fprintf(out, "%s=\"", name);
	for (size_t i = 0; i < size; i++) {
		if (value[i] == '\n' || value[i] == '\\' || value[i] == '"')
			fputc('\\', out);
		fputc(value[i] == '\n' ? 'n' : value[i], out);
	}
	fputc('"', out);
}

/* Without a context's description, the series is the volume's. */
static void write_series(const struct scrape *scrape, const char *name, const json_t *context, uint64_t value)
{
	const struct context_defaults *defaults = &scrape->task.node->config->context_defaults;
	FILE *out = scrape->out;

	fprintf(out, "%s{", name);
	if (context) {
		write_label(out, "context_id", string_at(context, "context_id"));
		fputc(',', out);
	}
	write_label(out, "agent", string_or_null(context, "agent") ?: defaults->agent);
	fputc(',', out);
	write_label(out, "namespace", string_or_null(context, "namespace") ?: defaults->namespace_name);
	fprintf(out, "} %" PRIu64 "\n", value);
}

/* What is not known has no series. */
static void write_contexts(const struct scrape *scrape, const json_t *contexts)
{
	const char *name = "rossoctl_context_workspace_bytes";
	const json_t *context;
	size_t i;

	metrics_family(scrape->out, name, "gauge", "Disk usage of a context.");
	json_array_foreach (contexts, i, context) {
		const json_t *bytes = json_object_get(context, "disk_usage_bytes");

		if (json_is_integer(bytes) && json_integer_value(bytes) >= 0)
			write_series(scrape, name, context, json_integer_value(bytes));
	}
	name = "rossoctl_context_last_accessed_timestamp";
	metrics_family(scrape->out, name, "gauge", "When a context was last used, in seconds since 1970.");
	json_array_foreach (contexts, i, context) {
		int64_t accessed_us = timestamp_parse(string_at(context, "last_accessed_at"));

		if (accessed_us >= 0)
			write_series(scrape, name, context, accessed_us / 1000000);
	}
}

static int scrape_one(struct scrape *scrape)
{
	struct volume_task *task = &scrape->task;
	AUTO(json_decref) json_t *contexts = json_array();
	json_t *context = NULL;
	int r = context_describe(task->node->volume, task->context, &context, &task->fault);

	if (r < 0 && r != -ENOENT)
		return r;
	if (r >= 0 && json_array_append_new(contexts, context) < 0)
		return fault_set(&task->fault, -ENOMEM, "write the metrics");
	write_contexts(scrape, contexts);
	return 0;
}

static bool scrape_volume(struct scrape *scrape)
{
	struct volume *volume = scrape->task.node->volume;
	AUTO(json_decref) json_t *contexts = NULL;
	const char *name = "rossoctl_workspace_pvc_usage_bytes";
	struct statvfs space;

	if (fstatvfs(volume->fd, &space) < 0 || context_list_all(volume, &contexts, &scrape->task.fault) < 0)
		return false;
	metrics_family(scrape->out, name, "gauge", "Space in use on the volume's filesystem.");
	write_series(scrape, name, NULL, (space.f_blocks - space.f_bfree) * space.f_frsize);
	name = "rossoctl_workspace_pvc_capacity_bytes";
	metrics_family(scrape->out, name, "gauge", "Size of the volume's filesystem.");
	write_series(scrape, name, NULL, space.f_blocks * space.f_frsize);
	write_contexts(scrape, contexts);
	return true;
}

/* The node's own series matter most when the volume fails, so that does not fail the scrape. */
static int scrape_all(struct scrape *scrape)
{
	bool is_up = scrape_volume(scrape);

	metrics_family(scrape->out, "workfs_volume_up", "gauge",
		       "Whether this scrape could read the volume.");
	fprintf(scrape->out, "workfs_volume_up %d\n", is_up);
	return 0;
}

static int scrape_work(struct volume_task *task)
{
	struct scrape *scrape = CONTAINER_OF(task, struct scrape, task);
	int r = task->context[0] ? scrape_one(scrape) : scrape_all(scrape);
	bool is_whole = !ferror(scrape->out);

	if (fclose(scrape->out) == 0 && is_whole && r >= 0)
		task->result = json_pack("{s:o}", "text", jsonx_text(scrape->text, scrape->size));
	free(scrape->text);
	return r;
}

static void scrape_done(struct volume_task *task)
{
	scrapes_under_way--;
	volume_task_answer(task);
}

int metrics_read_call(const struct call *call, struct fault *fault)
{
	const struct principal *principal = &call->caller->principal;
	const char *context = principal_is_bound(principal) ? principal->context : NULL;
	struct scrape *scrape;

	if (scrapes_under_way >= SCRAPES_MAX)
		return fault_say(fault, -EAGAIN, "%d scrapes are waiting for the volume already",
				 SCRAPES_MAX);
	scrape = volume_task_new(sizeof(*scrape), &call->scheduler->node, call->caller, context, fault);
	if (!scrape)
		return fault->code;
	scrape->out = open_memstream(&scrape->text, &scrape->size);
	if (!scrape->out) {
		volume_task_release(&scrape->task);
		return fault_set(fault, -ENOMEM, "write the metrics");
	}
	if (!context)
		metrics_write_node(scrape->out, call->scheduler);
	scrapes_under_way++;
	volume_task_send(&scrape->task, scrape_work, scrape_done);
	return 0;
}
