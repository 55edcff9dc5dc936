#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/io.h"

static const char *log_program = "workfs";
static bool log_with_time;

void log_setup(const char *program, bool with_time)
{
	log_program = program;
	log_with_time = with_time;
}

void log_line(const char *format, ...)
{
	char text[2048], line[4 * sizeof(text) + 128], now[CLOCK_TEXT_SIZE];
	size_t size = 0;
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);

	if (log_with_time)
		size += sprintf(line, "%s ", clock_format(clock_wall_us(), now));
	size += sprintf(line + size, "%.32s: ", log_program);
	for (const unsigned char *c = (unsigned char *)text; *c; c++) {
		if (*c < 0x20 || *c == 0x7f)
			size += sprintf(line + size, "\\x%02x", *c);
		else
			line[size++] = (char)*c;
	}
	line[size++] = '\n';
	io_write_all(STDERR_FILENO, line, size);
}

void log_fault(const struct fault *fault)
{
	log_line("%s", FAULT_MESSAGE(fault));
}
