#include <stdio.h>
#include <string.h>

#include "fs/context/author.h"
#include "sched/config/credential.h"
#include "sched/context/volume-task.h"
#include "sched/jobs/grant.h"
#include "sched/jobs/job.h"

#define REVIEW_EVERY_MS 2000
#define UNREAD_MAX 3

struct review {
	struct volume_task task;
	char job_id[JOB_ID_SIZE];
};

static int texts_take(json_t *into, const char *prefix, json_t *texts, const json_t *placeholders,
		      struct fault *fault)
{
	const json_t *text;
	const char *name;

	json_object_foreach (texts, name, text) {
		json_t *expanded = NULL;
		char key[256];

		snprintf(key, sizeof(key), "%s%s", prefix, name);
		if (grant_expand(json_string_value(text), placeholders, &expanded, fault) < 0)
			return fault->code;
		if (json_object_set_new(into, key, expanded) < 0)
			return fault_set(fault, -ENOMEM, "take the grants");
	}
	return 0;
}

/* Nodes' workfs.json may differ, and a credential may have been taken out of it. */
static int credential_take(struct job *job, json_t *name, json_t *summary)
{
	const struct config *config = job->ruling.config;
	const char *key = "missing_credentials";

	if (credentials_has(config->credentials, json_string_value(name)))
		return json_array_append(job->grants.access.credentials, name);
	if (!json_object_get(summary, key))
		json_object_set_new(summary, key, json_array());
	return json_array_append_new(json_object_get(summary, key), json_deep_copy(name));
}

static int grant_take(struct job *job, const json_t *grant, struct fault *fault)
{
	AUTO(json_decref) json_t *placeholders = json_object();
	json_t *summary = grant_summarize(grant), *name;
	size_t index;
	int r = json_array_append_new(job->receipt->grants, summary);

	json_array_foreach (json_object_get(grant, "credentials"), index, name) {
		const char *text = json_string_value(name);

		r = r ?: credential_take(job, name, summary);
		r = r
			    ?: json_object_set_new(placeholders, text,
						   json_sprintf(CREDENTIAL_PLACEHOLDER_FORMAT, text));
	}
	if (r < 0 || json_array_extend(job->grants.access.endpoints, json_object_get(grant, "endpoints")) < 0)
		return fault_set(fault, -ENOMEM, "take the grants");
	if (texts_take(job->grants.access.env, "", json_object_get(grant, "env"), placeholders, fault) < 0)
		return fault->code;
	return texts_take(job->grants.access.files, GRANT_FOLDER "/", json_object_get(grant, "files"),
			  placeholders, fault);
}

static void job_grants_begin(struct job *job)
{
	if (job->receipt->grants)
		return;
	job->receipt->grants = json_array();
	job->grants.access = (struct job_access){
		.credentials = json_array(),
		.endpoints = json_array(),
		.env = json_object(),
		.files = json_object(),
		.hidden = job->grants.access.hidden,
	};
}

static int grants_take(struct job *job, struct fault *fault)
{
	const struct config *config = job->ruling.config;
	AUTO(json_decref) json_t *standing = NULL, *stored = NULL, *grants = NULL;
	json_t *grant;
	size_t index;

	job->grants.access.hidden = credentials_hidden_paths(config->credentials);
	if (grant_standing(config, job->active->id, &standing, fault) < 0 ||
	    (!job->active->own_volume_path && grants_read(job->active->state.context, &stored, fault) < 0))
		return fault->code;
	if (!standing && !stored)
		return 0;
	grants = stored ? json_incref(stored) : json_array();
	if (standing && json_array_insert(grants, 0, standing) < 0)
		return fault_set(fault, -ENOMEM, "take the grants");
	json_array_foreach (grants, index, grant) {
		if (grant_is_revoked(grant))
			continue;
		job_grants_begin(job);
		if (grant_take(job, grant, fault) < 0)
			return fault->code;
	}
	return 0;
}

/* Variables, since they outrank the user.name that a base passes on. A grant's own outrank these. */
static int author_take(struct job *job, struct fault *fault)
{
	const struct author *author = context_author(job->active->state.context);
	json_t **env = &job->grants.access.env;

	if (!author)
		return 0;
	*env = *env ?: json_object();
	if (json_object_update_missing_new(*env, json_pack("{s:s, s:s}", "GIT_AUTHOR_NAME", author->name,
							   "GIT_AUTHOR_EMAIL", author->email)) < 0)
		return fault_set(fault, -ENOMEM, "set the author");
	return 0;
}

int job_grants_take(struct job *job, struct fault *fault)
{
	return grants_take(job, fault) ?: author_take(job, fault);
}

static bool names_have(const json_t *names, const json_t *name)
{
	for (size_t i = 0; i < json_array_size(names); i++)
		if (json_equal(json_array_get(names, i), name))
			return true;
	return false;
}

json_t *job_grants_credentials(const struct job *job, const struct config *config)
{
	AUTO(json_decref) json_t *names = json_array();
	AUTO(json_decref) json_t *standing = credentials_standing(config->credentials, job->active->id);
	json_t *grant, *name;
	size_t i, k;

	json_array_foreach (job->grants.held, i, grant) {
		bool is_standing = strcmp(grant_id(grant), GRANT_STANDING) == 0;

		json_array_foreach (json_object_get(grant, "credentials"), k, name)
			if (names_have(job->grants.access.credentials, name) &&
			    (!is_standing || names_have(standing, name)) &&
			    json_array_append(names, name) < 0)
				return NULL;
	}
	return TAKE(names);
}

bool job_grants_revoke(struct job *job, const char *id)
{
	char reason[64];

	if (!grants_find(job->grants.held, id, NULL))
		return false;
	snprintf(reason, sizeof(reason), "grant %s was revoked", id);
	job_interrupt(job, JOB_CANCELED, reason);
	return true;
}

static int review_work(struct volume_task *task)
{
	AUTO(context_close) struct context *context = NULL;

	if (context_open(task->node->volume, task->context, &context, &task->fault) < 0)
		return task->fault.code;
	return grants_read(context, &task->result, &task->fault);
}

static void review_start(void *data);

static void review_schedule(struct job *job)
{
	loop_timer_start(&job->grants.timer, job->node->loop, REVIEW_EVERY_MS, review_start, job);
}

static void review_fail(struct job *job, struct fault *fault)
{
	if (++job->grants.failed_reads < UNREAD_MAX) {
		review_schedule(job);
		return;
	}
	fault_wrap(fault, "its grants could not be confirmed");
	job_interrupt(job, JOB_CANCELED, fault->text);
}

static void review_done(struct volume_task *task)
{
	struct job *job = job_find(task->active, CONTAINER_OF(task, struct review, task)->job_id);

	if (!job)
		return;
	if (task->status < 0) {
		review_fail(job, &task->fault);
		return;
	}
	job->grants.failed_reads = 0;
	review_schedule(job);
	for (size_t i = 0; i < json_array_size(job->grants.held); i++) {
		const char *id = grant_id(json_array_get(job->grants.held, i));
		const json_t *stored = grants_find(task->result, id, NULL);

		if (strcmp(id, GRANT_STANDING) != 0 && (!stored || grant_is_revoked(stored)))
			job_grants_revoke(job, id);
	}
}

/* Not in the lane, where git may be at work for long. */
static void review_start(void *data)
{
	struct job *job = data;
	struct fault fault;
	struct review *review = volume_task_new_in_lane(sizeof(*review), job->active->contexts, NULL,
							job->active->id, &fault);

	if (!review) {
		review_fail(job, &fault);
		return;
	}
	review->task.skips_lane = true;
	memcpy(review->job_id, job->id, sizeof(review->job_id));
	volume_task_send(&review->task, review_work, review_done);
}

int job_grants_watch(struct job *job, struct fault *fault)
{
	if (!job->receipt->grants)
		return 0;
	job->grants.held = json_deep_copy(job->receipt->grants);
	if (!job->grants.held)
		return fault_set(fault, -ENOMEM, "take the grants");
	if (json_array_size(job->grants.held) > 1 || !grants_find(job->grants.held, GRANT_STANDING, NULL))
		review_schedule(job);
	return 0;
}
