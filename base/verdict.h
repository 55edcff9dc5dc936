/*
 * What a probe of the host or the volume found. A probe returns one of these, or a negative errno if what it
 * tried does not work. Either way its fault has the words, and perhaps a remedy.
 */
#pragma once

#include <stdarg.h>
#include <stdio.h>

#include "base/fault.h"

enum verdict {
	VERDICT_PASSED,
	VERDICT_WARNING,
	VERDICT_NOT_TRIED,
};

/* Returns verdict. */
PRINTF_LIKE(3)
static inline int verdict_say(struct fault *fault, enum verdict verdict, const char *format, ...)
{
	va_list arguments;

	*fault = (struct fault){ 0 };
	va_start(arguments, format);
	vsnprintf(fault->text, sizeof(fault->text), format, arguments);
	va_end(arguments);
	return verdict;
}
