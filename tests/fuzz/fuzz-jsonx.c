/* Any bytes give valid JSON, with jansson as the judge of UTF-8, and any JSON is safe to decode. */
#include <assert.h>
#include <string.h>

#include "base/jsonx.h"
#include "tests/fuzz/fuzz.h"

static void check_encoding(const char *data, size_t size)
{
	AUTO(free) char *string = strndup(data, size), *back = NULL;
	AUTO(json_decref) json_t *text = jsonx_text(data, size), *exact = jsonx_bytes(string);
	AUTO(json_decref) json_t *checked = json_stringn(data, size);
	AUTO(free) char *printed = json_dumps(text, JSON_ENCODE_ANY);

	assert(printed);
	assert(jsonx_is_utf8(data, size) == (checked != NULL));
	assert(!checked || json_equal(checked, text));
	jsonx_bytes_get(exact, &back);
	assert(back && strcmp(back, string) == 0);
}

static void check_decoding(const json_t *value)
{
	AUTO(free) char *bytes = NULL;
	struct fault fault;
	int r = jsonx_bytes_get(value, &bytes);

	assert((r == 0) == (bytes != NULL));
	jsonx_fault_get(value, &fault);
	fault_wrap(&fault, "%s", bytes ? bytes : "");
	assert(fault.code < 0 && strlen(FAULT_MESSAGE(&fault)) < FAULT_MESSAGE_SIZE);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *bytes = (const char *)data;
	AUTO(json_decref) json_t *parsed = json_loadb(bytes, size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
	AUTO(json_decref) json_t *text = jsonx_text(bytes, size);
	AUTO(json_decref)
	json_t *wrapped = json_pack("{s:O, s:O, s:O}", "hex", text, "message", text, "remedy", text);

	check_encoding(bytes, size);
	check_decoding(parsed);
	check_decoding(wrapped);
	return 0;
}
