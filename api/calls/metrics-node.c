#include <inttypes.h>
#include <linux/fuse.h>

#include "api/calls/metrics.h"
#include "build-info.h"
#include "sched/cluster/cluster.h"
#include "sched/core/counters.h"

/* Newer than Debian 12's linux/fuse.h. libfuse serves it from 3.18 on. */
#define OPCODE_COPY_FILE_RANGE_64 53

/* Opcodes that differ only in form share a name. */
static const struct {
	const char *name;
	unsigned opcodes[4]; /* ends with 0, or is full */
} view_operations[] = {
	{ "lookup", { FUSE_LOOKUP } },
	{ "forget", { FUSE_FORGET, FUSE_BATCH_FORGET } },
	{ "getattr", { FUSE_GETATTR } },
	{ "setattr", { FUSE_SETATTR } },
	{ "readlink", { FUSE_READLINK } },
	{ "create", { FUSE_CREATE, FUSE_MKNOD } },
	{ "mkdir", { FUSE_MKDIR } },
	{ "link", { FUSE_LINK, FUSE_SYMLINK } },
	{ "unlink", { FUSE_UNLINK } },
	{ "rmdir", { FUSE_RMDIR } },
	{ "rename", { FUSE_RENAME, FUSE_RENAME2 } },
	{ "open", { FUSE_OPEN, FUSE_OPENDIR } },
	{ "read", { FUSE_READ } },
	{ "write", { FUSE_WRITE, FUSE_COPY_FILE_RANGE, OPCODE_COPY_FILE_RANGE_64, FUSE_FALLOCATE } },
	{ "readdir", { FUSE_READDIR, FUSE_READDIRPLUS } },
	{ "flush", { FUSE_FLUSH } },
	{ "fsync", { FUSE_FSYNC, FUSE_FSYNCDIR } },
	{ "release", { FUSE_RELEASE, FUSE_RELEASEDIR } },
	{ "lock", { FUSE_GETLK, FUSE_SETLK, FUSE_SETLKW } },
	{ "xattr", { FUSE_GETXATTR, FUSE_SETXATTR, FUSE_LISTXATTR, FUSE_REMOVEXATTR } },
};

void metrics_family(FILE *out, const char *name, const char *type, const char *help)
{
	fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void write_single(FILE *out, const char *name, const char *type, const char *help, uint64_t value)
{
	metrics_family(out, name, type, help);
	fprintf(out, "%s %" PRIu64 "\n", name, value);
}

static void write_labeled(FILE *out, const char *name, const char *label, const char *word, uint64_t value)
{
	fprintf(out, "%s{%s=\"%s\"} %" PRIu64 "\n", name, label, word, value);
}

static void write_histogram(FILE *out, const char *name, const char *help, struct histogram *histogram)
{
	uint64_t count = 0;

	metrics_family(out, name, "histogram", help);
	for (size_t i = 0; i < HISTOGRAM_BOUNDS; i++) {
		count += histogram->buckets[i];
		fprintf(out, "%s_bucket{le=\"%g\"} %" PRIu64 "\n", name,
			(double)histogram_bounds_ms[i] / 1000, count);
	}
	count += histogram->buckets[HISTOGRAM_BOUNDS];
	fprintf(out, "%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
	fprintf(out, "%s_sum %.6f\n%s_count %" PRIu64 "\n", name, (double)histogram->sum_us / 1e6, name,
		count);
}

static void write_jobs(FILE *out, const struct scheduler *scheduler)
{
	const char *name = "workfs_jobs";

	metrics_family(out, name, "gauge", "Jobs that are queued or running on this node.");
	write_labeled(out, name, "state", job_state_name(JOB_SUBMITTED), scheduler->jobs.queued_count);
	write_labeled(out, name, "state", job_state_name(JOB_WORKING),
		      scheduler->jobs.running_count + scheduler->jobs.background_count);
	name = "workfs_jobs_total";
	metrics_family(out, name, "counter", "Jobs that have entered each state.");
	for (enum job_state state = 0; state < COUNT_OF(counters.jobs); state++)
		write_labeled(out, name, "state", job_state_name(state), counters.jobs[state]);
	write_histogram(out, "workfs_job_queue_seconds", "From a job's submission or approval to its start.",
			&counters.queue_time);
	write_histogram(out, "workfs_job_run_seconds", "From a job's start to its end.", &counters.run_time);
}

static void write_leases(FILE *out)
{
	uint64_t released = counters.leases_released;
	uint64_t taken = counters.leases_taken;

	write_single(out, "workfs_leases", "gauge", "Contexts whose lease this node holds.",
		     taken - released);
	write_single(out, "workfs_leases_taken_total", "counter", "Leases that this node has taken.", taken);
	write_single(out, "workfs_leases_lost_total", "counter", "Leases that the storage took away.",
		     counters.leases_lost);
}

static void write_views(FILE *out)
{
	const char *name = "workfs_view_operations_total";
	uint64_t other = 0;

	write_single(out, "workfs_views", "gauge", "View servers that run.", counters_collect_views());
	metrics_family(out, name, "counter", "Requests that the kernel sent to views.");
	for (size_t i = 0; i < METER_OPCODES; i++)
		other += counters.views[i];
	for (size_t i = 0; i < COUNT_OF(view_operations); i++) {
		const unsigned *opcodes = view_operations[i].opcodes;
		uint64_t count = 0;

		for (size_t j = 0; j < COUNT_OF(view_operations[i].opcodes) && opcodes[j]; j++)
			count += counters.views[opcodes[j]];
		write_labeled(out, name, "operation", view_operations[i].name, count);
		other -= count;
	}
	write_labeled(out, name, "operation", "other", other);
	name = "workfs_quota_refusals_total";
	metrics_family(out, name, "counter", "Changes that a limit on space refused.");
	write_labeled(out, name, "limit", "quota",
		      counters.views[METER_QUOTA_REFUSALS] + counters.worktrees_over_quota);
	write_labeled(out, name, "limit", "job_cap", counters.views[METER_CAP_REFUSALS]);
}

/* After write_views, which collects them. */
static void write_stages(FILE *out)
{
	static const struct {
		unsigned what;
		const char *name, *type, *help;
	} series[] = {
		{ METER_STAGE_BYTES, "workfs_stage_bytes", "gauge", "Data that views hold in the stage." },
		{ METER_BACKLOG_BYTES, "workfs_stage_backlog_bytes", "gauge",
		  "Data that has yet to be sent to the volume." },
		{ METER_BACKLOG_CHANGES, "workfs_stage_backlog_changes", "gauge",
		  "Changes that have yet to be made on the volume." },
		{ METER_SENT_BYTES, "workfs_stage_sent_bytes_total", "counter",
		  "Data sent from the stage to the volume." },
		{ METER_FETCHED, "workfs_read_ahead_fetched_total", "counter",
		  "Names and files that views fetched ahead." },
		{ METER_FETCHED_USED, "workfs_read_ahead_used_total", "counter",
		  "Those of them that were then used." },
	};

	for (size_t i = 0; i < COUNT_OF(series); i++)
		write_single(out, series[i].name, series[i].type, series[i].help,
			     counters.views[series[i].what]);
}

static void write_http(FILE *out)
{
	metrics_family(out, "workfs_http_requests_total", "counter", "HTTP requests, by the reply's status.");
	for (int status = 0; status < COUNTED_STATUSES; status++) {
		uint64_t count = counters.http_replies[status];

		if (count > 0)
			fprintf(out, "workfs_http_requests_total{code=\"%d\"} %" PRIu64 "\n", status, count);
	}
}

static void write_claim(FILE *out, const struct cluster *cluster)
{
	const char *name = "workfs_claim_state";
	const struct growth *growth = cluster_growth(cluster);

	if (!growth)
		return;
	metrics_family(out, name, "gauge", "1 for what the last check of the volume's claim found.");
	for (enum growth_state state = 0; state < GROWTH_STATE_COUNT; state++)
		write_labeled(out, name, "state", growth_state_names[state], state == growth->state);
	write_single(out, "workfs_claim_checks_total", "counter", "Checks of the claim that have ended.",
		     counters.claim_checks);
	write_single(out, "workfs_claim_growths_total", "counter",
		     "Times that this node has grown the claim.", counters.claim_growths);
}

void metrics_write_node(FILE *out, const struct scheduler *scheduler)
{
	metrics_family(out, "workfs_build_info", "gauge", "Always 1.");
	write_labeled(out, "workfs_build_info", "version", WORKFS_VERSION, 1);
	write_jobs(out, scheduler);
	write_leases(out);
	write_views(out);
	write_stages(out);
	write_http(out);
	write_claim(out, scheduler->node.cluster);
}
