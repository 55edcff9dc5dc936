#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "sched/jobs/job.h"

#define WATCH_INTERVAL_MS 200
#define BACKGROUND_WATCH_INTERVAL_MS 5000 /* many may idle for hours */
#define SIGNAL_STATUS(signal) (128 + (signal))
#define LOST_KERNEL ", which killed gVisor: the status stands for that kill, as the command reported none"

static json_t *count_or_null(int64_t count)
{
	return count > 0 ? json_integer(count) : json_null();
}

int job_limits_enclose(const struct node *node, const struct policy *policy, struct limit_group **ret,
		       struct fault *fault)
{
	struct job_limits limits = node->config->limits;

	limits.has_own_kernel = node->config->isolation.mode == ISOLATION_GVISOR;
	if (policy->max_memory_bytes > 0)
		limits.memory_bytes = policy->max_memory_bytes;
	return limit_group_new(node->limiter, &limits, ret, fault);
}

int job_limits_note(struct job *job, struct fault *fault)
{
	struct job_limits limits = *limit_group_limits(job->limits.limit_group);

	json_decref(job->receipt->limits);
	job->receipt->limits = json_pack(
		"{s:s, s:I, s:I, s:o, s:o, s:n, s:n, s:n, s:n}", "means", limit_means_names[limits.means],
		"memory_bytes", (json_int_t)limits.memory_bytes, "processes", (json_int_t)limits.processes,
		"cpus", limits.millicpus ? json_real((double)limits.millicpus / 1000) : json_null(),
		"cpu_seconds", count_or_null(limits.cpu_seconds), "peak_memory_bytes", "added_bytes",
		"reached", "ended_by");
	return job->receipt->limits ? 0 : fault_set(fault, -ENOMEM, "set the job's limits");
}

/* The kernel only refuses a fork, or kills one process. What is left of a runaway would hold its slot. */
static void job_limits_look(void *data)
{
	struct job *job = data;
	struct pollfd report = { .fd = job->sandbox.process->channel_fd, .events = POLLIN };
	struct limit_usage usage;

	if (!job_is_at(job, STEP_RUN))
		return;
	usage = limit_group_usage(job->limits.limit_group);
	/* A command that has just ended by itself keeps its result. */
	if ((!usage.reached_memory && !usage.reached_processes) || poll(&report, 1, 0) > 0) {
		job_limits_watch(job);
		return;
	}
	job->limits.has_stopped_job = true;
	sandbox_stop(job->sandbox.process);
}

void job_limits_watch(struct job *job)
{
	if (limit_group_limits(job->limits.limit_group)->means != LIMIT_RLIMIT)
		loop_timer_start(&job->limits.timer, job->node->loop,
				 job->slot.is_background ? BACKGROUND_WATCH_INTERVAL_MS : WATCH_INTERVAL_MS,
				 job_limits_look, job);
}

bool job_limits_ended_kernel(struct job *job)
{
	if (!limit_group_limits(job->limits.limit_group)->has_own_kernel ||
	    !limit_group_usage(job->limits.limit_group).reached_memory)
		return false;
	job->limits.lost_kernel = true;
	job->receipt->signal = SIGKILL;
	job->receipt->exit_code = SIGNAL_STATUS(SIGKILL);
	return true;
}

void job_limits_note_report(struct job *job, const struct sandbox_event *report)
{
	job->limits.excess_memory_bytes = report->excess_memory_bytes;
	if (report->timed_out)
		job_decide_timeout(job);
}

void job_limits_note_view(struct job *job, const json_t *end_reply)
{
	const json_t *added = json_object_get(end_reply, "added_bytes");

	if (job->receipt->limits && added)
		json_object_set_new(job->receipt->limits, "added_bytes", json_deep_copy(added));
	job->limits.reached_size_cap = json_is_true(json_object_get(end_reply, "cap_refused"));
}

/* The kernel keeps no count of this. The time that it goes by is a little coarser than the one it reports. */
static bool job_ran_out_of_cpu(const struct receipt *receipt, const struct job_limits *limits)
{
	return limits->cpu_seconds > 0 && receipt->exit_code == SIGNAL_STATUS(SIGXCPU) &&
	       receipt->user_cpu_us + receipt->system_cpu_us >= limits->cpu_seconds * 500000;
}

/* Returns the name of the limit that ended the job, or NULL. The reason is left empty if it has its own. */
static const char *job_limits_blame(const struct job *job, const struct limit_usage *usage, char *reason,
				    size_t size)
{
	const struct job_limits *limits = limit_group_limits(job->limits.limit_group);
	const struct receipt *receipt = job->receipt;
	bool was_killed = receipt->exit_code == SIGNAL_STATUS(SIGKILL);
	bool was_stopped = job->limits.has_stopped_job;

	if (receipt->state != JOB_COMPLETED)
		return receipt->state == JOB_TIMED_OUT ? "time" : NULL;
	if (usage->reached_memory && (was_stopped || was_killed)) {
		snprintf(reason, size, "ended by its memory limit of %.6g MiB%s",
			 (double)limits->memory_bytes / (1 << 20),
			 job->limits.lost_kernel ? LOST_KERNEL : "");
		return "memory";
	}
	if (usage->reached_processes && was_stopped) {
		snprintf(reason, size, "ended by its limit of %" PRId64 " processes and threads",
			 limits->processes);
		return "processes";
	}
	if (!job_ran_out_of_cpu(receipt, limits))
		return NULL;
	snprintf(reason, size, "ended by its limit of %" PRId64 " s of CPU time for a process",
		 limits->cpu_seconds);
	return "cpu_seconds";
}

static json_t *job_limits_reached(const struct job *job, const struct limit_usage *usage)
{
	const struct {
		const char *name;
		bool is_reached;
	} rows[] = {
		{ "time", job->receipt->state == JOB_TIMED_OUT },
		{ "memory", usage->reached_memory },
		{ "processes", usage->reached_processes },
		{ "cpu_seconds",
		  job_ran_out_of_cpu(job->receipt, limit_group_limits(job->limits.limit_group)) },
		{ "added_bytes", job->limits.reached_size_cap },
	};
	json_t *names = json_array();

	for (size_t i = 0; i < COUNT_OF(rows); i++)
		if (rows[i].is_reached)
			json_array_append_new(names, json_string(rows[i].name));
	return names;
}

static void job_limits_report(struct job *job)
{
	struct limit_usage usage = limit_group_usage(job->limits.limit_group);
	struct receipt *receipt = job->receipt;
	int64_t peak = usage.peak_memory_bytes < 0 ? receipt->max_rss_bytes : usage.peak_memory_bytes;
	char reason[192] = "";
	const char *cause;

	if (job->limits.excess_memory_bytes > 0) {
		usage.reached_memory = true;
		peak = job->limits.excess_memory_bytes;
	}
	cause = job_limits_blame(job, &usage, reason, sizeof(reason));
	json_object_set_new(receipt->limits, "peak_memory_bytes", count_or_null(peak));
	json_object_set_new(receipt->limits, "reached", job_limits_reached(job, &usage));
	json_object_set_new(receipt->limits, "ended_by", cause ? json_string(cause) : json_null());
	if (reason[0] && !receipt->reason)
		receipt->reason = strdup(reason);
}

void job_limits_settle(struct job *job)
{
	if (job->machine.may_have_run)
		job_limits_report(job);
	else
		json_decref(TAKE(job->receipt->limits));
}
