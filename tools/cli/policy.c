/* workfs policy check. */
#include "tools/cli/commands.h"
#include "tools/client/print.h"

void policy_print(const json_t *judgement)
{
	const json_t *inert = json_object_get(judgement, "inert_rules");
	const json_t *notes = json_object_get(judgement, "notes");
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
	/* The decision comes first, also where both streams go to one file. */
	fflush(stdout);
	for (size_t i = 0; i < json_array_size(notes); i++)
		print_notice("%s", json_string_value(json_array_get(notes, i)));
	for (size_t i = 0; i < json_array_size(inert); i++) {
		const json_t *entry = json_array_get(inert, i);

		print_notice("%s: %s %s: %s", string_at(entry, "file"), string_at(entry, "rule"),
			     string_at(entry, "effect"), string_at(entry, "why"));
	}
}
