/* The part of the tool read that shows an image. */
#include <inttypes.h>
#include <resolv.h>
#include <string.h>

#include "api/mcp/excerpt.h"
#include "api/mcp/tools.h"

/* In base64 it stays within the 5 MB that models take. */
#define IMAGE_MAX_BYTES 3750000
#define IMAGE_MAX_PIXELS 8000 /* of a side, beyond which Claude's API rejects the whole conversation */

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

static uint32_t number_read(const char *data, int size, bool is_big_endian)
{
	uint32_t number = 0;

	for (int i = 0; i < size; i++)
		number = number << 8 | (unsigned char)data[is_big_endian ? i : size - 1 - i];
	return number;
}

/* Where the frame header is, or size. Segments are passed whole, since one may hold a thumbnail. */
static size_t jpeg_find_frame(const char *data, size_t size)
{
	for (size_t at = 2; at + 9 <= size;) {
		uint32_t marker = number_read(data + at, 2, true);

		if (marker >> 4 == 0xffc && marker != 0xffc4 && marker != 0xffc8 && marker != 0xffcc)
			return at;
		at += marker < 0xffc0 || marker == 0xffff ? 1 : 2 + number_read(data + at + 2, 2, true);
	}
	return size;
}

bool image_measure(const char *type, const char *data, size_t size, uint32_t sides[2])
{
	size_t frame = strcmp(type, "image/jpeg") == 0 ? jpeg_find_frame(data, size) : 0;

	if (size < 30 || frame == size)
		return false;
	for (size_t i = 0; i < 2; i++) {
		if (frame)
			sides[i] = number_read(data + frame + 7 - 2 * i, 2, true);
		else if (strcmp(type, "image/png") == 0)
			sides[i] = number_read(data + 16 + 4 * i, 4, true);
		else if (strcmp(type, "image/gif") == 0)
			sides[i] = number_read(data + 6 + 2 * i, 2, false);
		else if (data[15] == 'X') /* WebP's first chunk is "VP8X", "VP8L" or "VP8 " */
			sides[i] = number_read(data + 24 + 3 * i, 3, false) + 1;
		else if (data[15] == 'L')
			sides[i] = (number_read(data + 21, 4, false) >> 14 * i & 0x3fff) + 1;
		else
			sides[i] = number_read(data + 26 + 2 * i, 2, false) & 0x3fff;
	}
	if (frame)
		return memmem(data + frame, size - frame, "\xff\xd9", 2);
	if (strcmp(type, "image/png") == 0)
		return memmem(data, size, "IEND\xae\x42\x60\x82", 8);
	if (strcmp(type, "image/gif") == 0)
		return memmem(data + size - 16, 16, "\0;", 2);
	return number_read(data + 4, 4, false) <= size - 8;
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
	uint32_t sides[2];

	(void)file;
	if (fault)
		request_fail(request, fault);
	else if (reading->is_broken || !base64 ||
		 b64_ntop((const unsigned char *)buffer_front(&reading->text), size, base64, room) < 0)
		request_say(request, "error", NULL, "Out of memory.");
	else if (!image_measure(reading->image_type, buffer_front(&reading->text), size, sides))
		request_say(
			request, "error", NULL,
			"Error: the file begins as %s, but is cut short or damaged, so it can't be shown.",
			reading->image_type);
	else if (sides[0] > IMAGE_MAX_PIXELS || sides[1] > IMAGE_MAX_PIXELS)
		request_say(request, "limit", NULL,
			    "Limit reached: the image has %" PRIu32 " x %" PRIu32
			    " pixels, and at most %d on a side can be "
			    "shown. Crop or scale a copy with bash, and read that.",
			    sides[0], sides[1], IMAGE_MAX_PIXELS);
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
