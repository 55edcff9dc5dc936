/* Any text, as settings.json and as one rule, is refused or gives rules that a view can be sent. */
#include <string.h>

#include "base/jsonx.h"
#include "sched/policy/settings.h"
#include "tests/fuzz/fuzz.h"

static void try_file(const char *text, size_t size)
{
	AUTO(settings_free) struct settings *settings = NULL;
	AUTO(json_decref) json_t *rules = NULL;
	struct fault fault;

	if (settings_parse(text, size, &settings, &fault) < 0)
		return;
	rules = settings_file_rules(settings, "/tmp/v", "c");
	if (!rules)
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(json_decref)
	json_t *root = json_pack("{s:{s:[o]}}", "permissions", "deny", jsonx_text((const char *)data, size));
	AUTO(free) char *text = json_dumps(root, 0);

	try_file((const char *)data, size);
	if (text)
		try_file(text, strlen(text));
	return 0;
}
