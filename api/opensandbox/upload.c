/*
 * A form of "metadata" and "file" parts in turn. libmicrohttpd's parser can't pause, so what it finds in one
 * piece of the body is queued, and the next piece is read only when the queue is empty. A file is put in
 * place only once the next part has begun or the form has ended properly.
 */
#include <microhttpd.h>
#include <string.h>

#include "api/opensandbox/adapter.h"
#include "base/list.h"

#define PARSER_BUFFER_SIZE ((size_t)64 << 10)
#define METADATA_SIZE_MAX ((size_t)16 << 10)

struct part {
	struct list link;
	json_t *params; /* of file.write */
	struct buffer bytes;
	bool is_complete;
};

struct upload {
	struct exchange *exchange;
	struct MHD_PostProcessor *parser;
	struct loop_timer timer;
	struct buffer metadata;
	struct list parts;
	struct part *filling; /* NULL within metadata */
	uint64_t filled;
	bool has_file, is_writing, is_wanted, is_reading, is_parsed;
	struct fault fault;
};

static void part_free(struct part *part)
{
	list_remove(&part->link);
	json_decref(part->params);
	buffer_clear(&part->bytes);
	free(part);
}

static int upload_begin_file(struct upload *upload, struct fault *fault)
{
	AUTO(json_decref)
	json_t *metadata =
		json_loadb(buffer_front(&upload->metadata), buffer_size(&upload->metadata), 0, NULL);
	const char *path = string_or_null(metadata, "path");
	struct part *part;

	if (!path)
		return fault_say(fault, -EINVAL,
				 "each file must follow its metadata, a JSON object with a path");
	part = calloc(1, sizeof(*part));
	if (!part)
		return fault_set(fault, -ENOMEM, "take the upload");
	list_append(&upload->parts, &part->link);
	part->params = json_pack("{s:s, s:b}", "path", path, "parents", true);
	buffer_clear(&upload->metadata);
	upload->filling = part;
	upload->filled = 0;
	upload->has_file = true;
	return permission_read(metadata, part->params, fault);
}

static void upload_end_file(struct upload *upload)
{
	if (upload->filling)
		TAKE(upload->filling)->is_complete = true;
}

static int upload_take(struct upload *upload, const char *key, const char *bytes, uint64_t offset,
		       size_t size)
{
	struct fault *fault = &upload->fault;
	struct buffer *buffer = &upload->metadata;

	if (strcmp(key, "metadata") == 0) {
		upload_end_file(upload);
		if (buffer_size(buffer) + size > METADATA_SIZE_MAX)
			return fault_say(fault, -E2BIG, "metadata may have %zu bytes", METADATA_SIZE_MAX);
	} else if (strcmp(key, "file") == 0) {
		if ((!upload->filling || offset != upload->filled) && upload_begin_file(upload, fault) < 0)
			return fault->code;
		buffer = &upload->filling->bytes;
		upload->filled += size;
	} else {
		return fault_say(fault, -EINVAL,
				 "the form has a part \"%.64s\", which is neither metadata nor file", key);
	}
	return size > 0 && buffer_append(buffer, bytes, size) < 0
		       ? fault_set(fault, -ENOMEM, "take the upload")
		       : 0;
}

static enum MHD_Result upload_on_field(void *data, enum MHD_ValueKind kind, const char *key, const char *name,
				       const char *type, const char *encoding, const char *bytes,
				       uint64_t offset, size_t size)
{
	struct upload *upload = data;

	(void)kind, (void)name, (void)type;
	if (encoding && strcasecmp(encoding, "binary") != 0 && strcasecmp(encoding, "8bit") != 0)
		fault_say(&upload->fault, -ENOSYS, "workfs does not support a Content-Transfer-Encoding");
	return upload->fault.code || upload_take(upload, key ? key : "", bytes, offset, size) < 0 ? MHD_NO
												  : MHD_YES;
}

static int upload_parse(struct upload *upload, const char *bytes, size_t size)
{
	enum MHD_Result result = size > 0 ? MHD_post_process(upload->parser, bytes, size)
					  : MHD_destroy_post_processor(TAKE(upload->parser));

	if (upload->fault.code)
		return upload->fault.code;
	if (result != MHD_YES)
		return fault_say(&upload->fault, -EINVAL, "the form is malformed or cut short");
	if (size > 0)
		return 0;
	if (!upload->has_file || buffer_size(&upload->metadata) > 0)
		return fault_say(&upload->fault, -EINVAL, "the form lacks a file");
	upload_end_file(upload);
	upload->is_parsed = true;
	return 0;
}

static void upload_go_on(void *data);

static struct part *upload_first(const struct upload *upload)
{
	return list_is_empty(&upload->parts) ? NULL : CONTAINER_OF(upload->parts.next, struct part, link);
}

static void upload_on_input(struct exchange *exchange, void *data, const char *bytes, size_t size)
{
	struct upload *upload = data;

	upload->is_reading = false;
	if (upload_parse(upload, bytes, size) < 0)
		exchange_fail(exchange, &upload->fault);
	else
		upload_go_on(upload);
}

/* This runs within the scheduler, which must not be given input from here. */
static void upload_on_want(struct exchange *exchange, void *data)
{
	struct upload *upload = data;

	upload->is_wanted = true;
	loop_timer_start(&upload->timer, exchange_loop(exchange), 0, upload_go_on, upload);
}

static void upload_on_written(struct exchange *exchange, void *data, const json_t *result,
			      const struct fault *fault)
{
	struct upload *upload = data;

	(void)result;
	if (fault) {
		upload->fault = *fault;
		exchange_fail(exchange, fault);
		return;
	}
	part_free(upload_first(upload));
	upload->is_writing = upload->is_wanted = false;
	upload_go_on(upload);
}

static void upload_on_left(struct exchange *exchange, void *data)
{
	struct upload *upload = data;

	fault_say(&upload->fault, -ECONNRESET, "the client left");
	exchange_fail(exchange, &upload->fault);
}

static void upload_go_on(void *data)
{
	static const struct bridge_hooks hooks = {
		.want_input = upload_on_want,
		.input = upload_on_input,
		.finish = upload_on_written,
		.left = upload_on_left,
	};
	struct upload *upload = data;
	struct exchange *exchange = upload->exchange;
	struct part *part = upload_first(upload);
	size_t size = part ? buffer_size(&part->bytes) : 0;

	if (upload->fault.code || (upload->is_writing && !upload->is_wanted))
		return;
	if (part && !upload->is_writing) {
		upload->is_writing = true;
		adapter_call(exchange, "file.write", json_incref(part->params), &hooks, upload);
	} else if (part && (size > 0 || part->is_complete)) {
		upload->is_wanted = false;
		bridge_input(exchange, buffer_front(&part->bytes), size);
		buffer_consume(&part->bytes, size);
	} else if (upload->is_parsed) {
		exchange_reply(exchange, 200, NULL, NULL, 0);
	} else if (!upload->is_reading) {
		upload->is_reading = true;
		exchange_read(exchange);
	}
}

static void upload_on_sandbox(struct exchange *exchange, void *data, const json_t *sandbox,
			      const struct fault *fault)
{
	const char *type = exchange_header(exchange, "Content-Type");
	struct upload *upload = data;

	if (!adapter_is_live(exchange, sandbox, fault))
		return;
	if (exchange_connection(exchange) && type &&
	    strncasecmp(type, "multipart/form-data", strlen("multipart/form-data")) == 0)
		upload->parser = MHD_create_post_processor(exchange_connection(exchange), PARSER_BUFFER_SIZE,
							   upload_on_field, upload);
	if (upload->parser)
		upload_go_on(upload);
	else
		exchange_refuse(exchange, 400, "the body must be multipart/form-data, with a boundary");
}

static void upload_clear(void *memory)
{
	struct upload *upload = memory;

	loop_timer_stop(&upload->timer);
	if (upload->parser)
		MHD_destroy_post_processor(upload->parser);
	buffer_clear(&upload->metadata);
	LIST_EACH (part, &upload->parts, struct part, link)
		part_free(part);
}

void files_upload(struct exchange *exchange)
{
	static const struct bridge_hooks hooks = {
		.input = upload_on_input,
		.finish = upload_on_sandbox,
		.left = upload_on_left,
	};
	struct upload *upload = exchange_alloc(exchange, sizeof(*upload), upload_clear);

	if (!upload)
		return;
	upload->exchange = exchange;
	list_init(&upload->parts);
	adapter_call(exchange, "profile.show", json_object(), &hooks, upload);
}
