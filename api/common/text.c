#include "api/common/text.h"

#include <string.h>

#include "base/jsonx.h"

#define ELLIPSIS "..."

/* The size of the character at c if it may be shown as it is, or else 0. */
static size_t plain_size(const unsigned char *c, size_t left)
{
	size_t size = c[0] < 0x80 ? 1 : c[0] < 0xe0 ? 2 : c[0] < 0xf0 ? 3 : 4;
	unsigned code = size == 1 ? c[0] : c[0] & 0xffu >> (size + 1);

	if (size > left || !jsonx_is_utf8((const char *)c, size))
		return 0;
	for (size_t i = 1; i < size; i++)
		code = code << 6 | (c[i] & 0x3f);
	/* C0, DEL and C1; then line separators and the marks that change the direction of text. */
	if (code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0x61c || code == 0x200e ||
	    code == 0x200f || (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069))
		return 0;
	return size;
}

static size_t byte_escape(char *out, unsigned char byte)
{
	if (byte == '\n' || byte == '\t')
		return sprintf(out, "\\%c", byte == '\n' ? 'n' : 't');
	return sprintf(out, "\\x%02x", byte);
}

char *text_escape(const char *data, size_t size, size_t limit)
{
	char *text = malloc(4 * (size <= limit ? size : limit + 1) + sizeof(ELLIPSIS));
	size_t used = 0, width = 0, cut = 0;

	if (!text)
		return NULL;
	for (size_t i = 0; i < size && width <= limit;) {
		size_t plain = plain_size((const unsigned char *)data + i, size - i);
		size_t added = plain ? plain : byte_escape(text + used, data[i]);

		memcpy(text + used, data + i, plain);
		used += added;
		width += plain ? 1 : added;
		i += plain ? plain : 1;
		if (width + strlen(ELLIPSIS) <= limit)
			cut = used;
	}
	text[used] = 0;
	if (width > limit)
		memcpy(text + cut, ELLIPSIS, sizeof(ELLIPSIS));
	return text;
}

char *text_of(const json_t *value, size_t limit)
{
	AUTO(free) char *text = NULL;

	if (!value || json_is_null(value))
		return strdup("-");
	if (json_is_string(value))
		return text_escape(json_string_value(value), json_string_length(value), limit);
	if (jsonx_bytes_get(value, &text) < 0)
		text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
	return text ? text_escape(text, strlen(text), limit) : NULL;
}

char *text_of_path(const json_t *object, const char *key)
{
	char exact[64];

	snprintf(exact, sizeof(exact), "%s_bytes", key);
	return text_of(json_object_get(object, exact) ?: json_object_get(object, key), TEXT_WHOLE);
}

size_t text_whole_size(const char *bytes, size_t size)
{
	for (size_t back = 1; back <= 3 && back <= size; back++) {
		unsigned char lead = (unsigned char)bytes[size - back];
		size_t needed = lead < 0xc2 || lead > 0xf4 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;

		if ((lead & 0xc0) != 0x80)
			return back < needed ? size - back : size;
	}
	return size;
}
