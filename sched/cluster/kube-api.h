/*
 * Requests to the Kubernetes API server, as the pod's service account.
 *
 * The token and the CA are read for each request, since the kubelet replaces them. No fault holds the token.
 * Thread-safe. Requests block, so they are for workers.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/fault.h"

struct kube_api;

struct kube_object {
	const char *kind;           /* as in a URL: "pods" */
	const char *namespace_name; /* NULL: the service account's */
	const char *name;
};

/* Finds the server in the environment. account_dir is borrowed. NULL: out of memory. */
struct kube_api *kube_api_new(const char *account_dir);
void kube_api_free(struct kube_api *api);

/* Ends the requests under way within a second or so, and fails all later ones. */
void kube_api_cancel(struct kube_api *api);

/*
 * Reads the object, or with a patch, merges that into it. A refusal's fault has the server's own words.
 * -ENOENT: there is none. -EAGAIN: it has changed since the patch's resourceVersion. -EACCES: any other
 * refusal. -EHOSTUNREACH: no answer, or none that makes sense.
 */
int kube_api_call(struct kube_api *api, const struct kube_object *object, const json_t *patch, json_t **ret,
		  struct fault *fault);

/* What lies beneath value at a path of keys, or NULL. KUBE_TEXT gives "" for all but a string. */
#define KUBE_AT(value, ...) kube_at((value), (const char *const[]){ __VA_ARGS__, NULL })
#define KUBE_TEXT(value, ...) (json_string_value(KUBE_AT((value), __VA_ARGS__)) ?: "")
json_t *kube_at(const json_t *value, const char *const *keys);
