/* Text for a model to read: building it, and cutting it between characters. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "api/common/text.h"
#include "api/mcp/plain-text.h"
#include "base/buffer.h"
#include "base/cleanup.h"

#define EXCERPT_STREAM_MAX 16384 /* of each of a job's outputs */
#define EXCERPT_FILE_MAX 32768   /* of a file, a listing or a search */

PRINTF_LIKE(2) int text_add(struct buffer *text, const char *format, ...);

/* Appends bytes, with SYMBOL_NUL for each NUL. */
int text_add_visible(struct buffer *text, const char *data, size_t size);

/* How many bytes at the start are the end of a character that began earlier. */
size_t text_stray_size(const char *data, size_t size);

/*
 * Fills text, which is empty, with the plain text of the head and the tail of a receipt's stream, "stdout" or
 * "stderr", with a line in place of the rest. Returns how many of the job's bytes were left out, or a
 * negative errno. If it leaves out text, it sets *cut_at to where that begins. is_redrawn is as for
 * plain_text_render.
 */
int64_t excerpt_stream(const json_t *receipt, const char *stream, struct buffer *text, int64_t *cut_at,
		       bool *is_redrawn);
