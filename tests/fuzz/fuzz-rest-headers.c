#include <string.h>

#include "api/rest/headers.h"
#include "base/cleanup.h"
#include "base/size.h"
#include "tests/fuzz/fuzz.h"

static void try_range(const char *text)
{
	struct byte_range range;

	if (byte_range_parse(text, &range) &&
	    (llabs(range.offset) > SIZE_MAX_BYTES || range.length > SIZE_MAX_BYTES || range.length == 0 ||
	     range.length < -1 || (range.offset < 0 && range.length != -1)))
		abort();
}

/* A list covers each of its own tags. */
static void try_etags(const char *text)
{
	const char *list = text;
	struct etag etag;

	if (etags_are_valid(text) && !etags_are_any(text) && !strchr(text, '"'))
		abort();
	while (etag_next(&list, &etag) > 0) {
		AUTO(free) char *tag = strndup(etag.text, etag.size);

		if (tag && (!etags_match(text, tag, etag.is_weak) || strpbrk(tag, "\"\r\n ")))
			abort();
	}
}

static void try_event_id(const char *text)
{
	struct event_id id, again;
	char written[EVENT_ID_SIZE];

	if (event_id_parse(text, &id) == 0 &&
	    (event_id_parse(event_id_format(&id, written), &again) < 0 || again.is_end != id.is_end ||
	     memcmp(again.offsets, id.offsets, sizeof(id.offsets)) != 0))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *text = strndup((const char *)data, size);

	if (text) {
		try_range(text);
		try_etags(text);
		try_event_id(text);
	}
	return 0;
}
