/*
 * The "credentials" of workfs.json, as the daemon holds them. docs/reference/configuration.md has the keys.
 * Nothing changes after credentials_take_environment. Wherever credentials is NULL, there are none.
 *
 * "held" is a JSON array of the names of the credentials that a job may use. Unknown and repeated names are
 * ignored.
 */
#pragma once

#include "base/jsonfile.h"
#include "base/jsonx.h"

#define CREDENTIALS_MAX 256
#define CREDENTIAL_NAME_MAX 63

/* The same for every job, so that files can hold it. No encoding of a URL changes it. */
#define CREDENTIAL_PLACEHOLDER_FORMAT "workfs.%s.placeholder"

/* Where the secret goes in a credential's "header". */
#define CREDENTIAL_SECRET_MARK "{secret}"

/* Each is an object with the keys of workfs.json, under its name. The plan has the same form. */
struct credentials {
	json_t *items;
};

void credentials_free(struct credentials *credentials);
DEFINE_AUTO(credentials, credentials_free)

/* Moves secrets out of this process's environment. Call it before any thread or child starts. */
int credentials_take_environment(struct credentials *credentials, struct fault *fault);

/*
 * In its place, in a daemon that is running: copies what first took. The key of a credential that names any
 * other variable is appended to the array lacking, since children may have inherited that variable.
 */
int credentials_inherit_environment(struct credentials *credentials, const struct credentials *first,
				    json_t *lacking);

bool credentials_has(const struct credentials *credentials, const char *name);

/* The name of a credential whose secret is in text, or NULL. It reads every secret's file. */
const char *credentials_find_secret(const struct credentials *credentials, const char *text);

/* Whether a header frames or routes a request, or is passed on by servers, so that no secret goes into it. */
bool credential_header_is_barred(const char *name, size_t size);

/* For the git helper, given a plan of all: it is the credential_finder of worktree/repo/source.h. */
int credentials_choose(const json_t *plan, const char *url, const char *const *requests, json_t **ret,
		       struct fault *fault);

/* Each of these returns a new reference, or NULL for want of memory. */

/* Every name, as an array. */
json_t *credentials_names(const struct credentials *credentials);

/* The names whose "contexts" cover this one. */
json_t *credentials_standing(const struct credentials *credentials, const char *context);

/* The endpoints of those held, as an array of patterns. */
json_t *credentials_endpoints(const struct credentials *credentials, const json_t *held);

/* For the job's environment: an array of "VARIABLE=placeholder". */
json_t *credentials_variables(const struct credentials *credentials, const json_t *held);

/* The plan's "credentials", for injector_new. It holds the secrets that came from the environment. */
json_t *credentials_plan(const struct credentials *credentials, const json_t *held);

/* What no job may see, whatever it holds: an array of the real paths of files and folders that exist. */
json_t *credentials_hidden_paths(const struct credentials *credentials);
