#include "base/jsonx.h"

#include <string.h>

static const char hex_digits[] = "0123456789abcdef";

/* The size of the character at c, or 0 if there is no valid one (RFC 3629). */
static size_t utf8_step(const unsigned char *c, size_t left)
{
	unsigned char low = c[0] == 0xe0 ? 0xa0 : c[0] == 0xf0 ? 0x90 : 0x80;
	unsigned char high = c[0] == 0xed ? 0x9f : c[0] == 0xf4 ? 0x8f : 0xbf;
	size_t size = c[0] < 0xe0 ? 2 : c[0] < 0xf0 ? 3 : 4;

	if (c[0] < 0x80)
		return 1;
	if (c[0] < 0xc2 || c[0] > 0xf4 || left < size || c[1] < low || c[1] > high)
		return 0;
	for (size_t i = 2; i < size; i++) {
		if ((c[i] & 0xc0) != 0x80)
			return 0;
	}
	return size;
}

static size_t utf8_span(const char *data, size_t size)
{
	size_t done = 0, step;

	while (done < size && (step = utf8_step((const unsigned char *)data + done, size - done)) > 0)
		done += step;
	return done;
}

bool jsonx_is_utf8(const char *data, size_t size)
{
	return utf8_span(data, size) == size;
}

json_t *jsonx_text(const char *data, size_t size)
{
	AUTO(buffer_clear) struct buffer text = { 0 };

	while (size > 0) {
		size_t span = utf8_span(data, size);

		if (buffer_append(&text, data, span) < 0)
			return NULL;
		if (span == size)
			break;
		if (buffer_append(&text, "\xef\xbf\xbd", 3) < 0)
			return NULL;
		data += span + 1;
		size -= span + 1;
	}
	return json_stringn_nocheck(buffer_front(&text), buffer_size(&text));
}

json_t *jsonx_string(const char *text)
{
	return text ? jsonx_text(text, strlen(text)) : json_null();
}

json_t *jsonx_bytes(const char *text)
{
	size_t size = strlen(text);
	AUTO(free) char *hex = NULL;

	if (jsonx_is_utf8(text, size))
		return json_stringn_nocheck(text, size);
	hex = malloc(2 * size + 1);
	if (!hex)
		return NULL;
	for (size_t i = 0; i < size; i++) {
		hex[2 * i] = hex_digits[(unsigned char)text[i] >> 4];
		hex[2 * i + 1] = hex_digits[text[i] & 15];
	}
	return json_pack("{s:s%}", "hex", hex, 2 * size);
}

static int hex_decode(const char *hex, size_t digits, char **ret)
{
	AUTO(free) char *text = NULL;

	if (!hex || digits % 2 || strspn(hex, hex_digits) != digits)
		return -EINVAL;
	text = calloc(1, digits / 2 + 1);
	if (!text)
		return -ENOMEM;
	for (size_t i = 0; i < digits; i++)
		text[i / 2] =
			(char)((unsigned char)text[i / 2] << 4 | (strchr(hex_digits, hex[i]) - hex_digits));
	if (strlen(text) != digits / 2)
		return -EINVAL;
	*ret = TAKE(text);
	return 0;
}

int jsonx_bytes_get(const json_t *value, char **ret)
{
	const json_t *hex = json_object_get(value, "hex");
	const char *text = json_string_value(value);
	char *copy;

	if (!text)
		return hex_decode(json_string_value(hex), json_string_length(hex), ret);
	if (strlen(text) != json_string_length(value))
		return -EINVAL;
	copy = strdup(text);
	if (!copy)
		return -ENOMEM;
	*ret = copy;
	return 0;
}

int jsonx_words_get(const json_t *array, struct buffer *words)
{
	const json_t *item;
	size_t i;

	json_array_foreach (array, i, item) {
		AUTO(free) char *word = NULL;
		int r = jsonx_bytes_get(item, &word);

		if (r >= 0)
			r = buffer_append(words, word, strlen(word) + 1);
		if (r < 0)
			return r;
	}
	return buffer_size(words) > 0 ? 0 : -EINVAL;
}

json_t *jsonx_fault(const struct fault *fault)
{
	return json_pack("{s:i, s:o, s:o*}", "errno", -fault->code, "message", jsonx_string(fault->text),
			 "remedy", fault->remedy[0] ? jsonx_string(fault->remedy) : NULL);
}

int jsonx_fault_get(const json_t *value, struct fault *fault)
{
	const char *message = json_string_value(json_object_get(value, "message"));
	const char *remedy = json_string_value(json_object_get(value, "remedy"));
	json_int_t code = json_integer_value(json_object_get(value, "errno"));

	fault_say(fault, code > 0 && code < 4096 ? -(int)code : -EIO, "%s",
		  message ? message : "an error came without a message");
	return fault_remedy(fault, "%s", remedy ? remedy : "");
}
