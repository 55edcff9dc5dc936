#include "api/mcp/id-scan.h"

#include <string.h>

#include "base/cleanup.h"

#define IDS_MAX 1024

static bool token_is(const struct id_scan *scan, const char *text)
{
	return scan->token_size == strlen(text) && memcmp(scan->token, text, scan->token_size) == 0;
}

static void member_end(struct id_scan *scan)
{
	if (scan->is_at_id && !scan->id && scan->token_size < sizeof(scan->token))
		scan->id = json_loadb(scan->token, scan->token_size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
	scan->is_at_id = false;
}

/* One without a method is a response, whose id is ours. */
static void object_end(struct id_scan *scan)
{
	if (scan->has_method && (json_is_string(scan->id) || json_is_number(scan->id)) &&
	    json_array_size(scan->ids) < IDS_MAX) {
		scan->ids = scan->ids ?: json_array();
		json_array_append(scan->ids, scan->id);
	}
	json_decref(TAKE(scan->id));
	scan->has_method = false;
}

/* Returns whether the byte is punctuation or white space. */
static bool structure_take(struct id_scan *scan, char byte, bool is_in_request)
{
	if (byte == '{' || byte == '[') {
		scan->is_batch |= scan->depth++ == 0 && byte == '[';
	} else if (byte == '}' || byte == ']' || byte == ',') {
		if (is_in_request)
			member_end(scan);
		if (is_in_request && byte != ',')
			object_end(scan);
		scan->depth -= byte != ',' && scan->depth > 0;
	} else if (byte == ':' && is_in_request) {
		scan->is_at_id = token_is(scan, "\"id\"");
		scan->has_method |= token_is(scan, "\"method\"");
	} else {
		return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
	}
	scan->token_size = 0;
	return true;
}

void id_scan_add(struct id_scan *scan, const char *data, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		bool is_in_request = scan->depth == (scan->is_batch ? 2 : 1);

		if (!scan->is_in_string && structure_take(scan, data[i], is_in_request))
			continue;
		if (is_in_request && scan->token_size < sizeof(scan->token))
			scan->token[scan->token_size++] = data[i];
		scan->is_in_string ^= data[i] == '"' && !scan->is_escaped;
		scan->is_escaped = scan->is_in_string && !scan->is_escaped && data[i] == '\\';
	}
}

json_t *id_scan_finish(struct id_scan *scan)
{
	object_end(scan);
	return TAKE(scan->ids);
}
