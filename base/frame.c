#include "base/frame.h"

#include <endian.h>
#include <stdint.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/io.h"

int frame_put(struct buffer *out, char type, const void *data, size_t size)
{
	char header[FRAME_HEADER_SIZE] = { type };
	uint32_t wire_size = htole32(size);

	if (size > UINT32_MAX)
		return -EMSGSIZE;
	memcpy(header + 1, &wire_size, sizeof(wire_size));
	if (buffer_append(out, header, sizeof(header)) < 0)
		return -ENOMEM;
	if (buffer_append(out, data, size) < 0) {
		out->end -= sizeof(header);
		return -ENOMEM;
	}
	return 0;
}

int frame_put_json(struct buffer *out, char type, const json_t *value)
{
	AUTO(free) char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);

	return text ? frame_put(out, type, text, strlen(text)) : -ENOMEM;
}

int frame_take(struct buffer *in, size_t limit, struct frame *ret)
{
	const char *front = buffer_front(in);
	uint32_t size;

	if (buffer_size(in) < FRAME_HEADER_SIZE)
		return 0;
	memcpy(&size, front + 1, sizeof(size));
	size = le32toh(size);
	if (size > limit)
		return -EMSGSIZE;
	if (buffer_size(in) - FRAME_HEADER_SIZE < size)
		return 0;
	*ret = (struct frame){ .type = front[0], .data = front + FRAME_HEADER_SIZE, .size = size };
	buffer_consume(in, FRAME_HEADER_SIZE + (size_t)size);
	return 1;
}

json_t *frame_json(const struct frame *frame)
{
	return json_loadb(frame->data, frame->size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
}

int frame_receive(int fd, struct buffer *in, size_t limit, struct frame *ret)
{
	int r;

	while ((r = frame_take(in, limit, ret)) == 0) {
		r = buffer_read(in, fd, 65536);
		if (r <= 0)
			break;
	}
	return r;
}

int frame_send_json(int fd, char type, const json_t *value)
{
	AUTO(buffer_clear) struct buffer out = { 0 };
	int r = frame_put_json(&out, type, value);

	return r < 0 ? r : io_write_all(fd, buffer_front(&out), buffer_size(&out));
}
