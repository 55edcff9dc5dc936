#include "tests/fuzz/fuzz.h"
#include "tests/unit/redact-properties.h"

/* The size of a piece, two secrets of up to 8 bytes, and the stream. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *text = (const char *)data;
	char one[9] = "", two[9] = "";

	if (size < 17 || size > 512)
		return 0;
	memcpy(one, text + 1, 8);
	memcpy(two, text + 9, 8);
	if (!redaction_holds((const char *[]){ one, two }, text + 17, size - 17, 1U + data[0]))
		abort();
	return 0;
}
