/* Any words for any installer or git, and so any package or address, get an answer with a reason. */
#include <string.h>

#include "sched/policy/sources-declared.h"
#include "sched/sources/program.h"
#include "tests/fuzz/fuzz.h"

static const char declared[] =
	"{\"package_managers\": {\"pip\": {\"blocked_packages\": [\"a*\"], \"registries\": [{\"url\": "
	"\"https://a/b\"}]}, \"npm\": {}, \"conda\": {}}, \"git\": {\"allowed_remotes\": [\"*.a:b*c\"]}}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const programs[] = { "pip", "python", "uv", "pipx", "npm", "npx", "conda", "git" };
	static struct sources *sources;
	AUTO(judgement_clear) struct judgement judgement = { 0 };
	AUTO(free) char *text = size > 0 ? strndup((const char *)data + 1, size - 1) : NULL;
	const char *words[64], *env[2] = { 0 };
	struct subject subject = { .workspace = "/w", .workspace_fd = -1 };
	struct invocation invocation = { &subject, "", words, 1, false, env, "/w" };
	struct fault fault;
	char *rest = text;

	if (!text)
		return 0;
	words[0] = programs[data[0] % COUNT_OF(programs)];
	env[0] = strsep(&rest, "\n");
	for (char *word; invocation.count < COUNT_OF(words) && (word = strsep(&rest, "\n"));)
		words[invocation.count++] = strcmp(word, "?") ? word : NULL;
	if ((!sources && sources_parse(declared, strlen(declared), &sources, &fault) < 0) ||
	    sources_judge(sources, &invocation, &judgement, &fault) < 0 ||
	    (judgement.decision != DECISION_ALLOW && !judgement.why))
		abort();
	return 0;
}
