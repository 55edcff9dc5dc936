#include "sched/egress/inject-encode.h"

#include <openssl/evp.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"

#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

char *encode_text(const char *text, enum encoding encoding)
{
	bool is_json = encoding == ENCODING_JSON || encoding == ENCODING_JSON_SLASH;
	char *encoded = malloc(strlen(text) * 3 + 1), *end = encoded;

	if (!encoded)
		return NULL;
	for (; *text; text++) {
		if (is_json && strchr(encoding == ENCODING_JSON ? "\"\\" : "\"\\/", *text))
			*end++ = '\\';
		if (is_json || strchr(ALPHANUMERIC "-._~", *text) ||
		    (encoding == ENCODING_PATH && *text == '/'))
			*end++ = *text;
		else if (encoding == ENCODING_FORM && *text == ' ')
			*end++ = '+';
		else
			end += snprintf(end, 4, encoding == ENCODING_QUERY_LOWER ? "%%%02x" : "%%%02X",
					(unsigned char)*text);
	}
	*end = 0;
	return encoded;
}

char *encode_base64(const char *text)
{
	size_t size = strlen(text);
	char *encoded = malloc((size + 2) / 3 * 4 + 1);

	if (encoded)
		EVP_EncodeBlock((unsigned char *)encoded, (const unsigned char *)text, (int)size);
	return encoded;
}

char *decode_base64(const char *text)
{
	size_t digits = strspn(text, ALPHANUMERIC "+/"), whole = (digits + 3) / 4 * 4, size = digits * 3 / 4;
	AUTO(free) char *padded = malloc(whole + 1), *decoded = calloc(1, whole + 1);

	if (!padded || !decoded)
		return NULL;
	if (digits % 4 == 1 || text[digits + strspn(text + digits, "=")])
		return TAKE(decoded);
	memset(mempcpy(padded, text, digits), 'A', whole - digits);
	if (EVP_DecodeBlock((unsigned char *)decoded, (unsigned char *)padded, (int)whole) < 0 ||
	    memchr(decoded, 0, size))
		size = 0;
	decoded[size] = 0;
	return TAKE(decoded);
}
