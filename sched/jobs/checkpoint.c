#include <string.h>

#include "base/log.h"
#include "sched/context/volume-task.h"
#include "sched/jobs/job.h"

#define DELAY_MS 2000

/* It may outlive the job, so it has copies. */
struct save {
	struct volume_task task;
	char job_id[JOB_ID_SIZE];
	int64_t totals[STREAM_COUNT];
	struct output_news news[STREAM_COUNT];
	char bytes[];
};

static void checkpoint_save(void *data);

static void checkpoint_on_output(struct relay *relay)
{
	struct job *job = CONTAINER_OF(relay, struct job, callers.relay);

	if (!job->checkpoint.is_saving && !loop_timer_is_running(&job->checkpoint.timer))
		loop_timer_start(&job->checkpoint.timer, job->node->loop, DELAY_MS, checkpoint_save, job);
}

static int save_work(struct volume_task *task)
{
	const struct save *save = CONTAINER_OF(task, struct save, task);

	return context_state_save_pieces(&task->active->state, save->job_id, save->news, &task->fault);
}

static void save_done(struct volume_task *task)
{
	const struct save *save = CONTAINER_OF(task, struct save, task);
	struct job *job = job_find(task->active, save->job_id);

	if (!job)
		return;
	if (task->status < 0 && !job->checkpoint.has_failed)
		log_fault(&task->fault);
	job->checkpoint.has_failed = task->status < 0;
	job->checkpoint.is_saving = false;
	for (int i = 0; i < STREAM_COUNT; i++) {
		if (task->status >= 0)
			job->checkpoint.saved[i] = save->totals[i];
		if (job->checkpoint.saved[i] < job->callers.relay.streams[i].capture.total)
			checkpoint_on_output(&job->callers.relay);
	}
}

/* Returns the number of bytes. The spans point into the capture. */
static size_t news_find(const struct capture *capture, int64_t offset, struct output_news *ret)
{
	size_t size = 0;

	*ret = (struct output_news){ .gap_start = (int64_t)capture_span(capture, 0).size };
	ret->gap_end = capture_span(capture, ret->gap_start).offset;
	for (size_t i = 0; i < COUNT_OF(ret->spans); i++) {
		ret->spans[i] = capture_span(capture, offset);
		if (ret->spans[i].size == 0)
			break;
		offset = ret->spans[i].offset + (int64_t)ret->spans[i].size;
		size += ret->spans[i].size;
	}
	return size;
}

static void checkpoint_save(void *data)
{
	struct job *job = data;
	const struct relay_stream *streams = job->callers.relay.streams;
	struct output_news news[STREAM_COUNT];
	struct fault fault;
	struct save *save;
	size_t size = 0;

	for (int i = 0; i < STREAM_COUNT; i++)
		size += news_find(&streams[i].capture, job->checkpoint.saved[i], &news[i]);
	save = size ? volume_task_new_in_lane(sizeof(*save) + size, job->active->contexts, NULL,
					      job->active->id, &fault)
		    : NULL;
	if (!save)
		return;
	size = 0;
	for (int i = 0; i < STREAM_COUNT; i++) {
		save->totals[i] = streams[i].capture.total;
		save->news[i] = news[i];
		for (size_t j = 0; j < COUNT_OF(news->spans) && news[i].spans[j].size > 0; j++) {
			const struct span *span = &news[i].spans[j];

			save->news[i].spans[j].data = memcpy(save->bytes + size, span->data, span->size);
			size += span->size;
		}
	}
	memcpy(save->job_id, job->id, sizeof(save->job_id));
	save->task.is_query = job->checkpoint.is_saving = true;
	volume_task_send(&save->task, save_work, save_done);
}

void job_checkpoint_start(struct job *job)
{
	if (job->receipt->is_background)
		job->callers.relay.on_output = checkpoint_on_output;
}
