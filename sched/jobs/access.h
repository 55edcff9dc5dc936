/* What a job was granted when it started. It is filled before the sandbox is made, and never changes after.
 */
#pragma once

#include <jansson.h>

/* Owns each. NULL is the same as empty. */
struct job_access {
	json_t *credentials; /* an array of names from workfs.json */
	json_t *endpoints;   /* an array of further endpoints that it may reach */
	json_t *env;         /* an object of variables */
	json_t *files; /* an object: an absolute path outside the workspace, and the text to show there */
};

static inline void job_access_clear(struct job_access *access)
{
	json_decref(access->credentials);
	json_decref(access->endpoints);
	json_decref(access->env);
	json_decref(access->files);
	*access = (struct job_access){ 0 };
}
