/* workfs policy check. */
#include "api/client/commands.h"
#include "api/client/print.h"

void policy_print(const json_t *judgement)
{
	static const char *const lines[][2] = {
		{ "rule", "rule: {rule}" },
		{ "part", "part: {part}" },
		{ "why", "why:  {why}" },
	};

	puts(string_at(judgement, "decision"));
	for (size_t i = 0; i < COUNT_OF(lines); i++) {
		if (string_at(judgement, lines[i][0])[0])
			print_sentence(lines[i][1], judgement);
	}
}
