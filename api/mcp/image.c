/* The part of the tool read that shows an image. */
#include <inttypes.h>
#include <resolv.h>
#include <string.h>

#include "api/mcp/excerpt.h"
#include "api/mcp/tools.h"

/* In base64 it stays within the 5 MB that models take. */
#define IMAGE_MAX_BYTES 3750000

const char *image_type_of(const char *data, size_t size)
{
	if (size < 12)
		return NULL;
	if (memcmp(data, "\x89PNG\r\n\x1a\n", 8) == 0)
		return "image/png";
	if (memcmp(data, "\xff\xd8\xff", 3) == 0)
		return "image/jpeg";
	/* Its sizes and flags tell it from text that begins with those letters. */
	if ((memcmp(data, "GIF87a", 6) == 0 || memcmp(data, "GIF89a", 6) == 0) && memchr(data, 0, size))
		return "image/gif";
	if (memcmp(data, "RIFF", 4) == 0 && memcmp(data + 8, "WEBP", 4) == 0)
		return "image/webp";
	return NULL;
}

static void image_on_output(struct mcp_request *request, int stream, const char *data, size_t size)
{
	(void)stream;
	request->reading.is_broken |= buffer_append(&request->reading.text, data, size) < 0;
}

/* It has no structured content, since many hosts would show the model only that. */
static void image_on_read(struct mcp_request *request, const json_t *file, const struct fault *fault)
{
	const struct mcp_reading *reading = &request->reading;
	size_t size = buffer_size(&reading->text), room = size / 3 * 4 + 5;
	AUTO(free) char *base64 = malloc(room);

	(void)file;
	if (fault)
		request_fail(request, fault);
	else if (reading->is_broken || !base64 ||
		 b64_ntop((const unsigned char *)buffer_front(&reading->text), size, base64, room) < 0)
		request_say(request, "error", NULL, "Out of memory.");
	else
		request_respond(request,
				json_pack("{s:[{s:s, s:o}, {s:s, s:s, s:s}], s:b}", "content", "type", "text",
					  "text", json_sprintf("An image of %zu bytes.", size), "type",
					  "image", "mimeType", reading->image_type, "data", base64, "isError",
					  false));
}

void image_read(struct mcp_request *request, int64_t size)
{
	if (size > IMAGE_MAX_BYTES) {
		request_say(
			request, "limit", json_pack("{s:I, s:b}", "size", (json_int_t)size, "binary", true),
			"Limit reached: the image has %" PRId64 " bytes, and at most %d can be shown. Make a "
			"smaller copy with bash, and read that.",
			size, IMAGE_MAX_BYTES);
		return;
	}
	buffer_clear(&request->reading.text);
	request->output = image_on_output;
	request_call(request, "file.read",
		     json_pack("{s:O, s:I, s:s}", "path", json_object_get(request->arguments, "path"),
			       "length", (json_int_t)size, "if_match", request->reading.etag),
		     image_on_read);
}
