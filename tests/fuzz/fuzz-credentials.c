#include <stdio.h>
#include <string.h>

#include "sched/config/config.h"
#include "sched/egress/inject.h"
#include "tests/fuzz/fuzz.h"

/* The input ends a credential's object. The proxy must accept whatever the daemon did. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(json_decref) json_t *names = NULL, *plan = NULL;
	AUTO(injector_free) struct injector *injector = NULL;
	AUTO(config_free) struct config *config = NULL;
	struct fault fault;
	char text[8192];

	snprintf(text, sizeof(text),
		 "{\"credentials\":{\"a\":{\"env\":\"A\",\"endpoints\":[\"a.test%.*s\"]}}}", (int)size,
		 size ? (const char *)data : "");
	if (config_parse(text, strlen(text), 0, 0, &config, &fault) < 0)
		return 0;
	names = credentials_names(config->credentials);
	plan = credentials_plan(config->credentials, names);
	if (!plan || injector_new(plan, &injector, &fault) < 0)
		abort();
	return 0;
}
