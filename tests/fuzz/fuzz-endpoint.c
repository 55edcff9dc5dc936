/* Lines: a pattern, a host and a target. A host has one spelling, and a decoded path never climbs. */
#include <string.h>

#include "sched/net/git-request.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *text = strndup((const char *)data, size);
	char *rest = text, normal[HOST_SIZE], again[HOST_SIZE], path[ENDPOINT_TARGET_SIZE_MAX + 1];
	const char *pattern = strsep(&rest, "\n") ?: "", *host = strsep(&rest, "\n") ?: "";
	struct endpoint_request request = { true, host, 443, "GET", rest ?: "/" };
	struct endpoint endpoint;
	struct fault fault;

	if (host_normalize(host, normal) && (!host_normalize(normal, again) || strcmp(normal, again) != 0))
		abort();
	if (endpoint_decode_path(request.target, path) && (strstr(path, "/../") || strstr(path, "//")))
		abort();
	if (endpoint_parse(pattern, &endpoint, &fault) == 0 && endpoint_matches(&endpoint, &request) &&
	    !endpoint_covers(&endpoint, normal, 443))
		abort();
	/* A push that a git limit allows is one that it checks. */
	request.method = "POST";
	if (endpoint_parse(pattern, &endpoint, &fault) == 0 &&
	    git_limit_reach(&endpoint, &request) != GIT_REACH_PROTOCOL && endpoint.has_git_limit &&
	    endpoint_matches(&endpoint, &request) && git_request_read(&request, path) == GIT_PUSH)
		abort();
	if (endpoint_parse_domain(pattern, ENDPOINT_ANY_PORT, &endpoint, &fault) == 0 &&
	    endpoint_covers(&endpoint, host, 443) != endpoint_matches(&endpoint, &request))
		abort();
	return 0;
}
