/* Which credential goes with a URL that the git helper fetches from. */
#include <stdio.h>
#include <string.h>

#include "sched/config/credential-secret.h"
#include "sched/config/credential.h"
#include "sched/net/endpoint.h"

/* line is "METHOD /PATH", beneath the URL. */
static bool covers(const json_t *patterns, const char *url, const char *line)
{
	const char *path = strchrnul(strstr(url, "://") + 3, '/'), *suffix = strchr(line, ' ') + 1;
	char origin[ENDPOINT_SIZE_MAX], method[16], target[ENDPOINT_TARGET_SIZE_MAX];
	int size = (int)strlen(path) - (*path && path[strlen(path) - 1] == '/');
	struct endpoint place, pattern;
	struct fault ignored;

	snprintf(method, sizeof(method), "%.*s", (int)(suffix - 1 - line), line);
	if (strpbrk(url, "?#") ||
	    snprintf(origin, sizeof(origin), "%.*s", (int)(path - url), url) >= (int)sizeof(origin) ||
	    snprintf(target, sizeof(target), "%.*s%s", size, path, suffix) >= (int)sizeof(target) ||
	    strchr(origin, '*') || endpoint_parse(origin, &place, &ignored) < 0)
		return false;
	struct endpoint_request request = { place.allows_https, place.host, place.port, method, target };

	for (size_t i = 0; i < json_array_size(patterns); i++)
		if (endpoint_parse(json_string_value(json_array_get(patterns, i)), &pattern, &ignored) == 0 &&
		    endpoint_matches(&pattern, &request))
			return true;
	return false;
}

static int describe(const json_t *item, json_t **ret, struct fault *fault)
{
	const char *file = json_string_value(json_object_get(item, "file"));
	const char *header = json_string_value(json_object_get(item, "header"));
	const char *mark = header ? strstr(header, CREDENTIAL_SECRET_MARK) : NULL;
	AUTO(free) char *secret = NULL, *line = NULL;

	if (file && secret_load(file, &secret, fault) < 0)
		return fault->code;
	if (!file && jsonx_bytes_get(json_object_get(item, "secret"), &secret) < 0)
		return fault_say(fault, -ENOKEY, "%s",
				 json_string_value(json_object_get(item, "flaw")) ?: "it has no secret");
	if (mark && asprintf(&line, "%.*s%s%s", (int)(mark - header), header, secret,
			     mark + strlen(CREDENTIAL_SECRET_MARK)) < 0) {
		line = NULL;
		return fault_set(fault, -ENOMEM, "make its header");
	}
	*ret = json_pack("{s:o, s:o*, s:O*}", "secret", jsonx_bytes(secret), "header",
			 line ? jsonx_bytes(line) : NULL, "basic_user", json_object_get(item, "basic_user"));
	return *ret ? 0 : fault_set(fault, -ENOMEM, "read it");
}

int credentials_choose(const json_t *plan, const char *url, const char *const *requests, json_t **ret,
		       struct fault *fault)
{
	const char *name;
	json_t *item;

	json_object_foreach ((json_t *)plan, name, item) {
		const char *const *request = requests;

		while (*request && covers(json_object_get(item, "endpoints"), url, *request))
			request++;
		if (*request || (!json_object_get(item, "header") && !json_object_get(item, "basic_user")))
			continue;
		return describe(item, ret, fault) < 0 ? fault_wrap(fault, "use the credential \"%s\"", name)
						      : 0;
	}
	*ret = NULL;
	return 0;
}
