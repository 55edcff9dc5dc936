/* The input is the state file "editing". Chance rarely gives a valid one, so it also fills in a sound head.
 */
#include <assert.h>
#include <stdio.h>

#include "tests/fuzz/fuzz.h"
#include "tests/unit/editing-properties.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *text = (const char *)data;
	AUTO(free) char *record = malloc(size + 128);
	size_t path_size = strnlen(text, size), rest = size - path_size;
	size_t old_size = rest > 1 ? data[size - 1] * rest / 254 : 0;
	int at;

	assert(record && editing_holds(text, size));
	at = sprintf(record,
		     "{\"format\":1,\"step\":\"s\",\"sizes\":[%zu,%zd],\"modified\":[0,0],\"path\":%.*s}",
		     old_size, (ssize_t)(rest - old_size), (int)path_size, text) +
	     1;
	memcpy(record + at, text + path_size, rest);
	assert(editing_holds(record, at + rest));
	return 0;
}
