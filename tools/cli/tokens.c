/* How the results of the token commands read. */
#include "tools/cli/commands.h"
#include "tools/client/print.h"

void token_print_created(const json_t *result)
{
	print_sentence("{token}", result);
}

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

void token_print_revoked(const json_t *result)
{
	print_sentence("revoked token {id}", result);
}
