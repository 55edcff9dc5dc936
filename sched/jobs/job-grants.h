/*
 * A job's grants are read once, when its turn comes. While it holds any, the file is read again every few
 * seconds, only to see that they are still there: the node that revoked one may have died before it told us.
 */
#pragma once

#include <jansson.h>

#include "sched/core/loop.h"

struct config;
struct job;

/* What they give. It never changes once the sandbox is made. Owns each; NULL is the same as empty. */
struct job_access {
	json_t *credentials; /* an array of names from workfs.json */
	json_t *endpoints;   /* an array of what it may reach besides those credentials' endpoints */
	json_t *env;         /* an object of variables */
	json_t *files;  /* an object: an absolute path outside the workspace, and the text to show there */
	json_t *hidden; /* credentials_hidden_paths, which the loop must not call. Never NULL once taken. */
};

static inline void job_access_clear(struct job_access *access)
{
	json_decref(access->credentials);
	json_decref(access->endpoints);
	json_decref(access->env);
	json_decref(access->files);
	json_decref(access->hidden);
	*access = (struct job_access){ 0 };
}

struct job_grants {
	struct job_access access;
	json_t *held; /* the loop's copy of the receipt's */
	struct loop_timer timer;
	unsigned failed_reads; /* in a row */
};

/* The first runs in the task that prepares the job, and fills its access; the second after that. */
int job_grants_take(struct job *job, struct fault *fault);
int job_grants_watch(struct job *job, struct fault *fault);

/* The names of its credentials, without those that config no longer gives its context. NULL without memory.
 */
json_t *job_grants_credentials(const struct job *job, const struct config *config);

/* Cancels it if it holds this grant, and says whether it does. */
bool job_grants_revoke(struct job *job, const char *id);
