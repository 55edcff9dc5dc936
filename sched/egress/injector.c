#include <stdio.h>
#include <string.h>

#include "sched/config/credential-secret.h"
#include "sched/egress/inject-private.h"
#include "sched/net/git-request.h"

static const char *text_at(const json_t *item, const char *key)
{
	return json_string_value(json_object_get(item, key));
}

static int credential_init(struct inject_credential *credential, const char *name, const json_t *item,
			   struct fault *fault)
{
	const json_t *endpoints = json_object_get(item, "endpoints");
	const char *header = text_at(item, "header"), *user = text_at(item, "basic_user");
	const char *colon = header ? strchr(header, ':') : NULL;

	*credential = (struct inject_credential){
		.name = name,
		.file = text_at(item, "file"),
		.flaw = text_at(item, "flaw"),
		.header = header,
		.basic_user = user,
		.secret = json_object_get(item, "secret"),
		.has_placeholder = text_at(item, "variable") || (!header && !user),
		.endpoints = calloc(json_array_size(endpoints) + 1, sizeof(struct endpoint)),
		.endpoint_count = json_array_size(endpoints),
	};
	if (!credential->endpoints)
		return fault_set(fault, -ENOMEM, "read it");
	if (strlen(name) > CREDENTIAL_NAME_MAX ||
	    (header && (!colon || !strstr(colon, CREDENTIAL_SECRET_MARK))))
		return fault_say(fault, -EINVAL, "its name or header is malformed");
	snprintf(credential->placeholder, sizeof(credential->placeholder), CREDENTIAL_PLACEHOLDER_FORMAT,
		 name);
	for (size_t i = 0; i < credential->endpoint_count; i++) {
		const char *text = json_string_value(json_array_get(endpoints, i));

		if (endpoint_parse(text ? text : "", &credential->endpoints[i], fault) < 0)
			return fault->code;
	}
	return 0;
}

int injector_new(const json_t *plan, struct injector **ret, struct fault *fault)
{
	AUTO(injector_free)
	struct injector *injector =
		calloc(1, sizeof(*injector) + json_object_size(plan) * sizeof(struct inject_credential));
	const char *name;
	json_t *item;

	if (plan && !json_is_object(plan) && !json_is_null(plan))
		return fault_say(fault, -EINVAL, "the plan's credentials are not an object");
	if (injector)
		injector->plan = plan ? json_deep_copy(plan) : json_null();
	if (!injector || !injector->plan)
		return fault_set(fault, -ENOMEM, "read the plan's credentials");
	json_object_foreach (injector->plan, name, item) {
		if (credential_init(&injector->credentials[injector->count++], name, item, fault) < 0)
			return fault_wrap(fault, "the plan's credential \"%.100s\"", name);
	}
	*ret = TAKE(injector);
	return 0;
}

void injector_free(struct injector *injector)
{
	if (!injector)
		return;
	for (size_t i = 0; i < injector->count; i++)
		free(injector->credentials[i].endpoints);
	json_decref(injector->plan);
	free(injector);
}

int injector_allow_files(const struct injector *injector, const struct landlock *landlock)
{
	for (size_t i = 0; i < injector->count; i++) {
		const char *file = injector->credentials[i].file;
		int r = file ? secret_allow(file, landlock) : 0;

		if (r < 0)
			return r;
	}
	return 0;
}

bool injector_covers(const struct injector *injector, bool is_tls, const char *host, uint16_t port)
{
	for (size_t i = 0; i < injector->count; i++) {
		if (inject_credential_covers(&injector->credentials[i], is_tls, host, port))
			return true;
	}
	return false;
}

bool inject_credential_covers(const struct inject_credential *credential, bool is_tls, const char *host,
			      uint16_t port)
{
	for (size_t i = 0; i < credential->endpoint_count; i++) {
		const struct endpoint *endpoint = &credential->endpoints[i];

		if ((is_tls ? endpoint->allows_https : endpoint->allows_http) &&
		    endpoint_covers(endpoint, host, port))
			return true;
	}
	return false;
}

bool inject_credential_matches(const struct inject_credential *credential, const struct inject_target *target)
{
	const struct endpoint_request request = { target->is_tls, target->host, target->port, target->method,
						  target->path };

	/* The purpose of TRACE is to echo the request. */
	for (size_t i = 0; i < credential->endpoint_count && strcasecmp(target->method, "TRACE") != 0; i++) {
		if (endpoint_matches(&credential->endpoints[i], &request))
			return true;
	}
	return false;
}

const char *injector_find_limited(const struct injector *injector, const struct inject_target *target,
				  const char *method)
{
	struct inject_target other = *target;

	other.method = method;
	for (size_t i = 0; i < injector->count; i++) {
		const struct inject_credential *credential = &injector->credentials[i];

		if (inject_credential_matches(credential, target) &&
		    !inject_credential_matches(credential, &other))
			return credential->name;
	}
	return NULL;
}

const char *injector_find_barred(const struct injector *injector, const struct inject_target *target,
				 const char *ref)
{
	const struct endpoint_request request = { target->is_tls, target->host, target->port, target->method,
						  target->path };

	for (size_t i = 0; i < injector->count; i++) {
		const struct inject_credential *credential = &injector->credentials[i];
		bool is_allowed = false;

		for (size_t k = 0; k < credential->endpoint_count; k++)
			is_allowed |= endpoint_matches(&credential->endpoints[k], &request) &&
				      git_limit_allows_ref(&credential->endpoints[k], ref);
		if (!is_allowed && inject_credential_matches(credential, target))
			return credential->name;
	}
	return NULL;
}

int inject_credential_load(const struct inject_credential *credential, char **ret, struct fault *fault)
{
	AUTO(free) char *text = NULL;

	if (credential->file)
		return secret_load(credential->file, ret, fault);
	if (jsonx_bytes_get(credential->secret, &text) < 0)
		return fault_say(fault, -ENOENT, "%s",
				 credential->flaw ? credential->flaw : "it has no secret");
	return secret_parse(text, strlen(text), ret, fault);
}
