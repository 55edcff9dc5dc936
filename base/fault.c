#include "base/fault.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

__attribute__((format(printf, 3, 0))) static int fault_start(struct fault *fault, int code,
							     const char *format, va_list args)
{
	fault->code = code < 0 ? code : -EIO;
	fault->remedy[0] = 0;
	vsnprintf(fault->text, sizeof(fault->text), format, args);
	return fault->code;
}

/* When both don't fit, the step is cut: the cause at the end is what the reader needs. */
static void fault_append(struct fault *fault, const char *cause)
{
	size_t whole_size = strlen(cause), room = sizeof(fault->text) - 3;
	size_t cause_size = whole_size < room ? whole_size : room;
	size_t step_size = strnlen(fault->text, room - cause_size);

	cause += whole_size - cause_size;
	memcpy(fault->text + step_size, ": ", 2);
	memcpy(fault->text + step_size + 2, cause, cause_size);
	fault->text[step_size + 2 + cause_size] = 0;
}

int fault_set(struct fault *fault, int code, const char *format, ...)
{
	char buffer[128];
	va_list args;

	va_start(args, format);
	fault_start(fault, code, format, args);
	va_end(args);
	fault_append(fault, strerror_r(-fault->code, buffer, sizeof(buffer)));
	return fault->code;
}

int fault_say(struct fault *fault, int code, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	fault_start(fault, code, format, args);
	va_end(args);
	return fault->code;
}

int fault_wrap(struct fault *fault, const char *format, ...)
{
	char cause[sizeof(fault->text)];
	va_list args;

	memcpy(cause, fault->text, sizeof(cause));
	va_start(args, format);
	vsnprintf(fault->text, sizeof(fault->text), format, args);
	va_end(args);
	fault_append(fault, cause);
	return fault->code;
}

int fault_remedy(struct fault *fault, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(fault->remedy, sizeof(fault->remedy), format, args);
	va_end(args);
	return fault->code;
}

const char *fault_message(const struct fault *fault, char buffer[FAULT_MESSAGE_SIZE])
{
	if (fault->remedy[0])
		snprintf(buffer, FAULT_MESSAGE_SIZE, "%s (%s)", fault->text, fault->remedy);
	else
		snprintf(buffer, FAULT_MESSAGE_SIZE, "%s", fault->text);
	return buffer;
}
