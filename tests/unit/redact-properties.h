/* What must hold for any secrets, text and pieces. The unit test and the fuzz target share it. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/cleanup.h"
#include "sched/egress/redact.h"

/* The plainest way to redact. Returns how many bytes at the end could start a secret. */
static inline size_t redact_plainly(const char *const secrets[2], const char *text, size_t size, char *out)
{
	size_t pending = 0;

	for (int i = 0; i < 2; i++) {
		size_t length = strlen(secrets[i]);

		for (size_t at = 0; at < size; at++) {
			if (length <= size - at && !memcmp(text + at, secrets[i], length))
				memset(out + at, '*', length);
			if (length > size - at && !memcmp(text + at, secrets[i], size - at) &&
			    size - at > pending)
				pending = size - at;
		}
	}
	return pending;
}

/* However text is cut, the result is the plain one, and no byte waits longer than it must. */
static inline bool redaction_holds(const char *const secrets[2], const char *text, size_t size, size_t step)
{
	AUTO(redactor_clear) struct redactor redactor = { 0 };
	AUTO(buffer_clear) struct buffer out = { 0 };
	AUTO(free) char *expected = malloc(size + 1);

	if (!expected || redactor_add(&redactor, secrets[0], "") < 0 ||
	    redactor_add(&redactor, secrets[1], "") < 0)
		return false;
	memcpy(expected, text, size);
	for (size_t at = 0; at < size; at += step) {
		size_t end = size - at < step ? size : at + step;

		if (redactor_feed(&redactor, text + at, end - at, &out) < 0 ||
		    buffer_size(&out) != end - redact_plainly(secrets, text, end, expected))
			return false;
	}
	return redactor_end(&redactor, &out) == 0 && buffer_size(&out) == size &&
	       !memcmp(buffer_front(&out), expected, size);
}
