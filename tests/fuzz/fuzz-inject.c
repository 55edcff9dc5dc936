#include <string.h>

#include "sched/config/credential-secret.h"
#include "sched/egress/inject.h"
#include "tests/fuzz/fuzz.h"

#define SECRET "<secret>"

/* Whatever is sent for text, its echo holds no secret. A request for another path is sent as it came. */
static void send_and_echo(const struct injector *injector, const char *path, const char *text)
{
	const struct inject_target target = { true, "api.test", 443, "GET", path };
	AUTO(free) char *header = NULL, *query = NULL, *echo = NULL;
	AUTO(injection_free) struct injection *injection = NULL;
	struct fault fault;

	if (injection_begin(injector, &target, &injection, &fault) < 0)
		abort();
	if (injection_header(injection, "Authorization", text, &header, &fault) < 0 ||
	    injection_query(injection, text, &query, &fault) < 0)
		return;
	if (strcmp(path, "/v1") != 0 && (strcmp(header, text) != 0 || strcmp(query, text) != 0))
		abort();
	if (injection_reply_header(injection, "Content-Encoding", header, &echo, &fault) < 0 &&
	    injection_reply_header(injection, "Location", header, &echo, &fault) < 0)
		abort();
	if (strstr(echo, SECRET))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(json_decref)
	json_t *plan = json_pack("{s:{s:s, s:[s]}}", "k", "secret", SECRET, "endpoints", "api.test/v1");
	AUTO(free) char *text = strndup((const char *)data, size), *secret = NULL;
	AUTO(injector_free) struct injector *injector = NULL;
	struct fault fault;

	if (secret_parse((const char *)data, size, &secret, &fault) == 0 &&
	    (!secret[0] || strpbrk(secret, "\r\n")))
		abort();
	if (!text || injector_new(plan, &injector, &fault) < 0)
		abort();
	send_and_echo(injector, "/v1", text);
	send_and_echo(injector, "/v2", text);
	return 0;
}
