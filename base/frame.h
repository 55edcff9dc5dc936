/*
 * Messages on a stream socket between our own programs: a type byte, the
 * payload's size as four bytes with the lowest first, then the payload.
 */
#pragma once

#include <jansson.h>

#include "base/buffer.h"

#define FRAME_HEADER_SIZE 5

struct frame {
	char type;
	const char *data; /* inside the buffer that it came from, until that is next appended to */
	size_t size;
};

int frame_put(struct buffer *out, char type, const void *data, size_t size);
int frame_put_json(struct buffer *out, char type, const json_t *value);

/* Takes one frame off the front. 1: done; 0: it is not whole yet; -EMSGSIZE: its payload passes limit. */
int frame_take(struct buffer *in, size_t limit, struct frame *ret);

/* A new reference, or NULL if the payload is not JSON. */
json_t *frame_json(const struct frame *frame);

/* For blocking sockets. frame_receive returns 1, 0 at the end of the stream, or a negative errno. */
int frame_receive(int fd, struct buffer *in, size_t limit, struct frame *ret);
int frame_send_json(int fd, char type, const json_t *value);
