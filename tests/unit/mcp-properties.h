/* What holds for any output of a job, and any message. The unit test and the fuzz target share these checks.
 */
#pragma once

#include <string.h>

#include "api/mcp/id-scan.h"
#include "api/mcp/plain-text.h"
#include "base/jsonx.h"

/* It has no control character but tabs and line feeds, and is the same if rendered again. */
static inline bool rendering_is_plain(const char *data, size_t size)
{
	AUTO(buffer_clear) struct buffer once = { 0 };
	AUTO(buffer_clear) struct buffer twice = { 0 };
	bool is_redrawn = false, is_redrawn_again = false;

	if (plain_text_render(data, size, &once, &is_redrawn) < 0 ||
	    plain_text_render(buffer_front(&once), buffer_size(&once), &twice, &is_redrawn_again) < 0 ||
	    is_redrawn_again)
		return false;
	return buffer_size(&once) == buffer_size(&twice) &&
	       memcmp(buffer_front(&once), buffer_front(&twice), buffer_size(&once)) == 0;
}

static inline json_t *ids_scanned(const char *data, size_t size, size_t cut)
{
	struct id_scan scan = { 0 };

	id_scan_add(&scan, data, cut);
	id_scan_add(&scan, data + cut, size - cut);
	return id_scan_finish(&scan) ?: json_array();
}

/* The scan doesn't depend on where the bytes are divided, and finds the id of a request that holds them. */
static inline bool scan_finds_id(const char *data, size_t size)
{
	AUTO(json_decref)
	json_t *whole = ids_scanned(data, size, 0), *parts = ids_scanned(data, size, size / 2);
	AUTO(json_decref)
	json_t *request = json_pack("{s:o, s:{s:o, s:i}, s:i}", "method", jsonx_text(data, size), "params",
				    "a", jsonx_text(data, size), "id", 1, "id", 7);
	AUTO(free) char *text = json_dumps(request, 0);
	AUTO(json_decref) json_t *found = text ? ids_scanned(text, strlen(text), 0) : NULL;

	return json_equal(whole, parts) && json_array_size(found) == 1 &&
	       json_integer_value(json_array_get(found, 0)) == 7;
}
