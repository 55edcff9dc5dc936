/* Any stream, in pieces of any size, gives frames that encode to the very bytes they came from. */
#include <assert.h>
#include <string.h>

#include "base/frame.h"
#include "base/jsonx.h"
#include "tests/fuzz/fuzz.h"

#define LIMIT 1000

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(buffer_clear) struct buffer in = { 0 }, out = { 0 };
	size_t piece = size ? data[size - 1] + 1 : 1;
	struct frame frame;
	int r = 0;

	for (size_t done = 0; done < size && r == 0; done += piece) {
		buffer_append(&in, data + done, size - done < piece ? size - done : piece);
		while ((r = frame_take(&in, LIMIT, &frame)) == 1) {
			assert(frame.size <= LIMIT);
			json_decref(frame_json(&frame));
			frame_put(&out, frame.type, frame.data, frame.size);
		}
	}
	buffer_append(&out, buffer_front(&in), buffer_size(&in));
	assert(r == -EMSGSIZE ? buffer_size(&out) <= size : buffer_size(&out) == size);
	assert(memcmp(buffer_front(&out), data, buffer_size(&out)) == 0);
	return 0;
}
