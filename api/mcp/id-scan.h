/* Finds the ids of the requests in a message that can't be parsed or kept, so that their errors reach them.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define ID_SCAN_TOKEN_MAX 512

/* A zeroed one is at the start of a message. */
struct id_scan {
	json_t *ids;
	json_t *id; /* of the object that it is in */
	size_t depth, token_size;
	char token[ID_SCAN_TOKEN_MAX]; /* a key or a value of that object */
	bool is_batch, is_in_string, is_escaped, is_at_id, has_method;
};

void id_scan_add(struct id_scan *scan, const char *data, size_t size);

/* An array, or NULL if there are none. Afterwards only is_batch is of use. */
json_t *id_scan_finish(struct id_scan *scan);
