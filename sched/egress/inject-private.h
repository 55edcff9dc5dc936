/* What the injector shares with its injections. */
#pragma once

#include "sched/config/credential.h"
#include "sched/egress/inject.h"
#include "sched/net/endpoint.h"

/* The texts lie in the injector's plan. Those that were not given are NULL. */
struct inject_credential {
	const char *name, *file, *flaw, *header, *basic_user;
	const json_t *secret;
	char placeholder[sizeof(CREDENTIAL_PLACEHOLDER_FORMAT) + CREDENTIAL_NAME_MAX];
	bool has_placeholder;
	struct endpoint *endpoints;
	size_t endpoint_count;
};

struct injector {
	json_t *plan;
	size_t count;
	struct inject_credential credentials[];
};

bool inject_credential_covers(const struct inject_credential *credential, bool is_tls, const char *host,
			      uint16_t port);
bool inject_credential_matches(const struct inject_credential *credential,
			       const struct inject_target *target);

/* The secret as it is now. *ret is malloc'd. */
int inject_credential_load(const struct inject_credential *credential, char **ret, struct fault *fault);
