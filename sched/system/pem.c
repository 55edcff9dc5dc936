#include "sched/system/pem.h"

#include <string.h>

#define BLANKS " \t\r\n"
#define BASE64 "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="

/* NULL if the text is, or starts otherwise. */
static const char *skip(const char *text, const char *start)
{
	return text && !strncmp(text, start, strlen(start)) ? text + strlen(start) : NULL;
}

static const char *skip_mark(const char *text, const char *start)
{
	text = skip(text, start);
	return skip(skip(text, "TRUSTED ") ?: text, "CERTIFICATE-----");
}

static const char *skip_certificate(const char *text)
{
	text = skip_mark(text, "-----BEGIN ");
	/* This is how the encoding of every certificate starts. */
	text = text ? skip(text + strspn(text, " \t\r"), "\nMI") : NULL;
	return text ? skip_mark(text + strspn(text, BASE64 BLANKS), "-----END ") : NULL;
}

/* As in OpenSSL, a mark counts only at the start of a line, so one that is commented out stays so. */
int pem_extract_certificates(const char *text, struct buffer *out)
{
	int r = 0;

	for (const char *at = text; r == 0 && *at; at += strspn(at, "\n")) {
		const char *start = skip(at, "\xef\xbb\xbf") ?: at, *end = skip_certificate(start);

		if (end)
			r = buffer_append(out, start, end - start) ?: buffer_append(out, "\n", 1);
		at = end ?: strchrnul(at, '\n');
	}
	return r;
}
