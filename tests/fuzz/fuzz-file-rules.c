/* Whatever rules are accepted, what is denied in a folder is denied beneath it. */
#include "base/jsonx.h"
#include "fs/view/common/rules.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(json_decref) json_t *json = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
	AUTO(rules_free) struct rules *rules = NULL;
	struct fault fault;

	if (rules_parse(json, &rules, &fault) == 0 && rules &&
	    (rules_denied(rules, "demo/a") & ~rules_denied(rules, "demo/a/.env")))
		abort();
	return 0;
}
