/* GET of a file or a folder. Conditions are judged on the opened file, whose bytes then follow. */
#include <inttypes.h>
#include <string.h>

#include "api/common/text.h"
#include "api/rest/headers.h"
#include "api/rest/rest.h"

struct download {
	json_t *params; /* those of file.list */
	bool is_head, has_range;
	struct byte_range range;
	json_t *if_range; /* the tag to which the range applies */
};

static void download_clear(void *memory)
{
	struct download *download = memory;

	json_decref(download->params);
	json_decref(download->if_range);
}

/* Whatever the file holds, a browser only saves it. */
static void download_begin(struct exchange *exchange, int status, int64_t length)
{
	exchange_set_header(exchange, "Content-Disposition", "attachment");
	exchange_set_header(exchange, "X-Content-Type-Options", "nosniff");
	exchange_set_header(exchange, "Accept-Ranges", "bytes");
	exchange_stream_begin(exchange, status, "application/octet-stream", length);
}

bool rest_set_range(struct exchange *exchange, const json_t *stat)
{
	int64_t size = number_at(stat, "size"), offset = number_at(stat, "offset");
	int64_t length = number_at(stat, "length");

	if (length == 0) {
		exchange_set_header(exchange, "Content-Range", "bytes */%" PRId64, size);
		exchange_refuse(exchange, 416, "the range lies outside the file's %" PRId64 " bytes", size);
		return false;
	}
	exchange_set_header(exchange, "Content-Range", "bytes %" PRId64 "-%" PRId64 "/%" PRId64, offset,
			    offset + length - 1, size);
	return true;
}

static void on_opened(struct exchange *exchange, void *data, const json_t *stat)
{
	const struct download *download = data;
	int64_t size = number_at(stat, "size");
	int status = rest_judge_conditions(exchange, json_string_value(json_object_get(stat, "etag")), true);

	rest_set_etag(exchange, stat);
	exchange_set_header(exchange, "Cache-Control", "private, no-cache");
	if (status == 304) {
		exchange_reply(exchange, 304, NULL, NULL, 0);
	} else if (status) {
		rest_refuse_conditions(exchange);
	} else if (!download->has_range || (size == 0 && download->range.offset < 0)) {
		download_begin(exchange, 200, size);
	} else if (rest_set_range(exchange, stat)) {
		download_begin(exchange, 206, number_at(stat, "length"));
	}
}

static void on_listing(struct exchange *exchange, void *data, const json_t *listing)
{
	json_t *next = json_object_get(listing, "next_cursor");

	(void)data;
	exchange_reply_json(exchange, 200,
			    json_pack("{s:O, s:O, s:O?}", "path", json_object_get(listing, "path"), "entries",
				      json_object_get(listing, "entries"), "next_cursor", next));
}

static void download_start(struct exchange *exchange, struct download *download);

static void on_read(struct exchange *exchange, void *data, const json_t *stat, const struct fault *fault)
{
	static const struct bridge_hooks listing_hooks = { .succeeded = on_listing };
	struct download *download = data;
	bool may_go_on = fault && !exchange_is_streaming(exchange);

	if (may_go_on && fault->code == -EISDIR) {
		bridge_call(exchange, "file.list", json_incref(download->params), &listing_hooks, NULL);
	} else if (may_go_on && download->if_range && fault->code == -ESTALE) {
		json_decref(TAKE(download->if_range));
		download->has_range = false;
		download_start(exchange, download);
	} else {
		bridge_answer(exchange, stat, fault);
	}
}

static void download_start(struct exchange *exchange, struct download *download)
{
	static const struct bridge_hooks hooks = { .progress = on_opened, .finish = on_read };
	struct byte_range range =
		download->has_range ? download->range : (struct byte_range){ 0, download->is_head ? 0 : -1 };

	bridge_call(exchange, "file.read",
		    json_pack("{s:O, s:O, s:I, s:o, s:O?}", "context",
			      json_object_get(download->params, "context"), "path",
			      json_object_get(download->params, "path"), "offset", (json_int_t)range.offset,
			      "length", range.length < 0 ? json_null() : json_integer(range.length),
			      "if_match", download->if_range),
		    &hooks, download);
}

/* A date or a weak tag in If-Range can't vouch for the bytes, so the whole file is sent. */
static void download_choose_range(const struct exchange *exchange, struct download *download)
{
	const char *range = exchange_header(exchange, "Range"), *list = exchange_header(exchange, "If-Range");
	struct etag etag;

	if (download->is_head || !range || !byte_range_parse(range, &download->range))
		return;
	if (list && etag_next(&list, &etag) > 0 && !etag.is_weak && etag.text[0] != '*')
		download->if_range = json_stringn(etag.text, etag.size);
	download->has_range = !list || download->if_range;
}

void rest_read_file(struct exchange *exchange)
{
	AUTO(json_decref) json_t *params = rest_params(exchange);
	struct download *download;

	if (!params || !rest_check_conditions(exchange))
		return;
	download = exchange_alloc(exchange, sizeof(*download), download_clear);
	if (!download)
		return;
	download->params = TAKE(params);
	download->is_head = strcmp(exchange_method(exchange), "HEAD") == 0;
	download_choose_range(exchange, download);
	download_start(exchange, download);
}
