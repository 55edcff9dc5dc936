/* Splits a requirement file into lines and words, as pip's req_file.py does. */
#pragma once

#include <stdbool.h>

#include "base/fault.h"

#define REQUIREMENTS_SIZE_MAX ((size_t)4 << 20)
#define REQUIREMENTS_WORDS_MAX 4096

struct requirements {
	char *text, *next; /* UTF-8 */
	size_t lines_read;

	/* The current line, with those that continue it. */
	size_t line;
	const char *requirement; /* empty if there are only options */
	const char **options;    /* without their quotes */
	size_t option_count;
	bool has_variable; /* ${NAME} */
};

/* *ret starts zeroed, and is cleared whatever the result. -EILSEQ: the encoding is not one that we read. */
int requirements_open(const char *data, size_t size, struct requirements *ret, struct fault *fault);

/* Steps to the next line that says something. 1: done; 0: there is none; -EINVAL: line is malformed. */
int requirements_next(struct requirements *file, struct fault *fault);

void auto_requirements_clear(struct requirements *file);
