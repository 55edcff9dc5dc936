/* The request headers that the /v1 routes read. Nothing here allocates. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* As file.read takes it: a negative offset counts from the end, and a length of -1 is all the rest. */
struct byte_range {
	int64_t offset, length;
};

/* False for what a server may ignore (RFC 9110, 14.2): another unit, several ranges, or bad syntax. */
bool byte_range_parse(const char *text, struct byte_range *ret);

/* An entity tag. text points into the header, and has no quotes. */
struct etag {
	const char *text;
	size_t size;
	bool is_weak;
};

/* Takes the next tag off a list. Returns 1, 0 at its end, or -EINVAL. */
int etag_next(const char **list, struct etag *ret);

/* Whether an If-Match or If-None-Match header is "*". */
bool etags_are_any(const char *list);

/* Whether it is "*" or a list of one or more tags. */
bool etags_are_valid(const char *list);

/* Whether it covers the tag, which has no quotes. */
bool etags_match(const char *list, const char *tag, bool allow_weak);

#define EVENT_ID_SIZE 48

/* How much of a job's standard output and error a client has, and whether it has the receipt. */
struct event_id {
	int64_t offsets[2];
	bool is_end;
};

/* "OUT-ERR" or "OUT-ERR-end". */
int event_id_parse(const char *text, struct event_id *ret);
const char *event_id_format(const struct event_id *id, char text[EVENT_ID_SIZE]);
