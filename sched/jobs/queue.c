#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "sched/jobs/job.h"
#include "sched/jobs/output-buffer.h"
#include "sched/jobs/spare.h"

void jobs_init(struct jobs *jobs, struct active_contexts *contexts)
{
	const char *ca_file = contexts->node->config->network.ca_file;

	*jobs = (struct jobs){ .node = contexts->node, .contexts = contexts };
	list_init(&jobs->busy_queues);
	list_init(&jobs->running);
	list_init(&jobs->spares);
	/* Now, since it may lie in the config folder. The first job that needs it meets a fault again. */
	if (ca_file)
		trust_read_extra(ca_file, &jobs->trust.extra, &(struct fault){ 0 });
}

void jobs_clear(struct jobs *jobs)
{
	trust_clear(&jobs->trust);
	json_decref(jobs->listeners);
}

const struct list *jobs_of(const struct active_context *active)
{
	static struct list none = { &none, &none };
	const struct job_queue *queue = active->data;

	return queue ? &queue->members : &none;
}

void jobs_stop(struct jobs *jobs, const char *reason)
{
	LIST_EACH (active, &jobs->contexts->all, struct active_context, link) {
		LIST_EACH (job, jobs_of(active), struct job, slot.link)
			job_interrupt(job, JOB_CANCELED, reason);
	}
}

struct job *job_find(const struct active_context *active, const char *id)
{
	LIST_EACH (job, jobs_of(active), struct job, slot.link) {
		if (job->lease.job_id && strcmp(job->id, id) == 0)
			return job;
	}
	return NULL;
}

int jobs_check_none(const struct active_context *active, struct fault *fault)
{
	const struct job *job = LIST_FRONT(jobs_of(active), struct job, slot.link);

	if (!job)
		return 0;
	fault_say(fault, -EBUSY, "context \"%s\" is in use by job %s", active->id, job->id);
	return fault_remedy(fault, "wait for it, or end it with: workfs job cancel %s %s", active->id,
			    job->id);
}

static bool slot_is_free_in_order(const struct job_slot *slot)
{
	return slot->is_parallel || !slot->queue->serial_job_runs;
}

/* Jobs are admitted in order, so none that is queued comes after one that is not yet. */
static struct job *queue_next_job(const struct job_queue *queue)
{
	LIST_EACH (job, &queue->members, struct job, slot.link) {
		if (job_is_at(job, STEP_QUEUE) && !job->slot.is_running && slot_is_free_in_order(&job->slot))
			return job;
	}
	return NULL;
}

/* Whether it may have one more slot, out of this many. */
static bool queue_may_take(const struct job_queue *queue, int64_t free_slots)
{
	if (free_slots > queue->jobs->node->config->reserved_job_slots)
		return true;
	if (free_slots <= 0 || queue->running_count > 0)
		return false;
	LIST_EACH (job, &queue->jobs->running, struct job, slot.running_link) {
		if (strcmp(job->active->id, queue->active->id) == 0)
			return false;
	}
	return true;
}

static int64_t jobs_free_slots(const struct jobs *jobs)
{
	return jobs->node->config->max_running_jobs - jobs->running_count;
}

static struct job *queue_pick(struct jobs *jobs)
{
	struct job *best = NULL;

	LIST_EACH (queue, &jobs->busy_queues, struct job_queue, busy_link) {
		struct job *job = queue_next_job(queue);

		if (!job)
			list_remove(&queue->busy_link);
		else if ((!best || queue->running_count < best->slot.queue->running_count) &&
			 queue_may_take(queue, jobs_free_slots(jobs)))
			best = job;
		if (best && best->slot.queue->running_count == 0)
			break;
	}
	return best;
}

static void slot_count(const struct job_slot *slot, int change)
{
	struct job_queue *queue = slot->queue;

	if (slot->is_background) {
		queue->jobs->background_count += change;
	} else if (slot->is_running) {
		queue->running_count += change;
		queue->jobs->running_count += change;
		if (!slot->is_parallel)
			queue->serial_job_runs = change > 0;
	} else if (!slot->is_uncounted) {
		queue->queued_count += change;
		queue->jobs->queued_count += change;
	}
	assert(queue->running_count >= 0 && queue->queued_count >= 0);
}

static void slot_on_policy(struct look_wait *wait, const struct fault *fault)
{
	struct job *job = CONTAINER_OF(wait, struct job, slot.policy_wait);

	if (!job_is_at(job, STEP_QUEUE))
		return;
	if (fault)
		job_interrupt(job, JOB_FAILED, FAULT_MESSAGE(fault));
	else
		job_advance(job, EVENT_DONE);
}

/* A job that has waited goes by the policy's files as they are now. */
static void slot_begin(struct job *job)
{
	if (job->ruling.is_current && node_policy_is_recent(job->node))
		job_advance(job, EVENT_DONE);
	else
		look_await(&job->node->policy_look, &job->slot.policy_wait, LOOK_WAIT_MS, slot_on_policy);
}

static void jobs_fill_slots(struct jobs *jobs)
{
	struct job *job;

	while (jobs_free_slots(jobs) > 0 && (job = queue_pick(jobs))) {
		slot_count(&job->slot, -1);
		job->slot.is_running = true;
		slot_count(&job->slot, 1);
		list_append(&jobs->running, &job->slot.running_link);
		list_remove(&job->slot.queue->busy_link);
		list_append(&jobs->busy_queues, &job->slot.queue->busy_link);
		slot_begin(job);
	}
}

void queue_offer(struct job_queue *queue)
{
	if (!queue_next_job(queue))
		list_remove(&queue->busy_link);
	else if (list_is_empty(&queue->busy_link))
		list_append(&queue->jobs->busy_queues, &queue->busy_link);
	jobs_fill_slots(queue->jobs);
}

void jobs_follow_config(struct jobs *jobs, const struct config *old)
{
	LIST_EACH (active, &jobs->contexts->all, struct active_context, link) {
		if (active->data)
			spare_discard(active->data);
	}
	LIST_EACH (job, &jobs->running, struct job, slot.running_link)
		job_egress_follow_config(job, old);
	jobs_fill_slots(jobs);
}

static void queue_on_view_ends(void *data)
{
	spare_discard(data);
}

static void queue_free(void *data)
{
	struct job_queue *queue = data;

	assert(list_is_empty(&queue->members) && list_is_empty(&queue->busy_link) && !queue->spare);
	output_buffers_free(queue);
	loopback_free(queue->loopback);
	free(queue);
}

static struct job_queue *queue_new(struct jobs *jobs, struct active_context *active)
{
	static const struct context_events events = { queue_on_view_ends, queue_free };
	struct job_queue *queue = malloc(sizeof(*queue));

	if (!queue)
		return NULL;
	*queue = (struct job_queue){ .jobs = jobs, .active = active };
	list_init(&queue->members);
	list_init(&queue->output_buffers);
	active->events = &events;
	return active->data = queue;
}

/* Each stateless job has a queue of its own. */
static int64_t queue_count_waiting(const struct job_queue *queue)
{
	int64_t count = 0;

	if (!queue->active->own_volume_path || strcmp(queue->active->id, STATELESS_ID) == 0)
		return queue->queued_count;
	LIST_EACH (active, &queue->jobs->contexts->all, struct active_context, link) {
		const struct job_queue *other = active->data;

		if (other && strcmp(active->id, queue->active->id) == 0)
			count += other->queued_count;
	}
	return count;
}

int queue_enter(struct jobs *jobs, struct job *job)
{
	const struct config *config = jobs->node->config;
	struct job_queue *queue = job->active->data ?: queue_new(jobs, job->active);

	if (!queue)
		return -ENOMEM;
	job->slot.queue = queue;
	job->slot.is_uncounted |= jobs->queued_count >= config->max_queued_jobs ||
				  queue_count_waiting(queue) >= config->max_queued_jobs_per_context;
	list_append(&queue->members, &job->slot.link);
	slot_count(&job->slot, 1);
	return 0;
}

void queue_leave(struct job *job)
{
	struct job_slot *slot = &job->slot;

	list_remove(&slot->link);
	list_remove(&slot->running_link);
	look_wait_stop(&slot->policy_wait);
	slot_count(slot, -1);
	/* A context that has just had its turn goes behind those that came meanwhile. */
	if (slot->is_running)
		list_remove(&slot->queue->busy_link);
	queue_offer(slot->queue);
}

bool queue_has_slot_for(const struct job *job)
{
	const struct jobs *jobs = job->slot.queue->jobs;

	return job->slot.queue->queued_count == 1 && slot_is_free_in_order(&job->slot) &&
	       queue_may_take(job->slot.queue, jobs_free_slots(jobs) - jobs->queued_count + 1);
}

void queue_note_background(struct job *job)
{
	struct job_slot *slot = &job->slot;

	slot->background_on_node = slot->queue->jobs->background_count - slot->is_background;
	slot->background_in_context = 0;
	if (!slot->is_background && !job->admission.was_pending)
		return;
	LIST_EACH (other, &slot->queue->members, struct job, slot.link) {
		bool may_be_one = other->slot.is_background ||
				  (other->admission.was_pending && job_is_at(other, STEP_ADMIT));

		slot->background_in_context += may_be_one && !list_is_empty(&other->lease.link);
	}
}

void queue_follow_receipt(struct job *job)
{
	slot_count(&job->slot, -1);
	job->slot.is_parallel = job->receipt->parallel;
	job->slot.is_background = job->receipt->is_background;
	slot_count(&job->slot, 1);
}

static int background_check_room(const struct job *job, struct fault *fault)
{
	const struct config *config = job->ruling.config;

	if (job->slot.background_in_context >= config->max_background_jobs_per_context) {
		fault_say(fault, -EAGAIN, "context \"%s\" is at its limit of %" PRId64 " background jobs",
			  job->active->id, config->max_background_jobs_per_context);
		return fault_remedy(fault, "cancel one, or raise max_background_jobs_per_context");
	}
	if (job->slot.background_on_node < config->max_background_jobs)
		return 0;
	fault_say(fault, -EAGAIN, "this node is at its limit of %" PRId64 " background jobs",
		  config->max_background_jobs);
	return fault_remedy(fault, "try again later, or raise max_background_jobs");
}

int queue_check_room(const struct job *job, struct fault *fault)
{
	const struct config *config = job->ruling.config;

	if (job->receipt->is_background)
		return background_check_room(job, fault);
	if (!job->slot.is_uncounted)
		return 0;
	fault_say(fault, -EAGAIN,
		  "the queue is full: %" PRId64 " jobs may wait in a context, and %" PRId64 " on this node",
		  config->max_queued_jobs_per_context, config->max_queued_jobs);
	return fault_remedy(fault,
			    "try again later, or raise max_queued_jobs_per_context or max_queued_jobs");
}
