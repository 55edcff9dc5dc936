#include <stdio.h>

#include "tests/fuzz/fuzz.h"
#include "tests/unit/etc-shapes-properties.h"

/* libc's matcher gives the fuzzer no coverage to follow, so a byte picks how much of a sample comes first. */
static void check_text(const struct shape_sample *sample, size_t length, const char *rest)
{
	AUTO(buffer_clear) struct buffer parts = { 0 };
	AUTO(free) char *text = NULL;

	if (asprintf(&text, "%.*s%s", (int)length, sample->kept, rest) < 0 ||
	    etc_shape_extract(etc_shape_find(sample->path), text, strlen(text), &parts) < 0 ||
	    !parts_come_from(&parts, text))
		abort();
}

/* Plain words, whatever they are, close no enclosure. */
static void check_enclosure(const struct enclosure *enclosure, const char *rest)
{
	AUTO(buffer_clear) struct buffer parts = { 0 };
	AUTO(free) char *text = NULL;

	if (asprintf(&text, "%s%.*s%s%s", enclosure->before,
		     (int)strspn(rest, "abcdefghijklmnopqrstuvwxyz= \t"), rest,
		     sample_find(enclosure->path)->kept, enclosure->after) < 0 ||
	    etc_shape_extract(etc_shape_find(enclosure->path), text, strlen(text), &parts) < 0 ||
	    buffer_size(&parts) > 0)
		abort();
}

static void check_keystore(const char *data, size_t size)
{
	AUTO(buffer_clear) struct buffer parts = { 0 };

	if (etc_shape_extract(etc_shape_find("pki/java/cacerts"), data, size, &parts) < 0 ||
	    (buffer_size(&parts) != 0 && buffer_size(&parts) != size))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *copy = calloc(size + 1, 1);

	if (!copy || size < 2)
		return 0;
	memcpy(copy, data, size);
	check_text(&shape_samples[data[0] % COUNT_OF(shape_samples)], data[1], copy + 2);
	check_enclosure(&enclosures[data[0] % COUNT_OF(enclosures)], copy + 2);
	check_keystore(copy, size);
	return 0;
}
