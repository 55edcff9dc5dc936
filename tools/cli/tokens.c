/* How a list of tokens reads. */
#include "tools/cli/commands.h"
#include "tools/client/print.h"

void tokens_print(const json_t *tokens)
{
	static const struct column columns[] = {
		{ "TOKEN", "id" },           { "NAME", "name" },
		{ "ROLE", "role" },          { "CONTEXT", "context" },
		{ "CREATED", "created_at" }, { "BY", "created_by" },
		{ "EXPIRES", "expires_at" }, { 0 },
	};

	print_table(columns, tokens);
}
