#include <string.h>

#include "api/calls/token-text.h"
#include "base/jsonx.h"
#include "fs/volume/token-table.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *text = strndup((const char *)data, size);
	AUTO(json_decref) json_t *tokens = NULL;
	char id[TOKEN_ID_SIZE], hash[TOKEN_HASH_SIZE];
	struct fault fault;

	if (!text)
		return 0;
	if (token_text_read(text, id, hash) == 0 &&
	    (strlen(text) != TOKEN_TEXT_SIZE - 1 || !token_is_id(id) || !token_hash_matches(hash, hash) ||
	     token_table_part(id) < 0 || token_table_part(id) >= TOKEN_PARTS))
		abort();
	if (token_table_parse(0, text, &tokens, &fault) == 0 && !json_is_object(tokens))
		abort();
	return 0;
}
