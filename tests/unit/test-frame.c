#include <string.h>
#include <sys/socket.h>

#include "base/frame.h"
#include "base/jsonx.h"
#include "tests/unit/unit.h"

static const struct {
	const char *reason, *bytes;
	size_t size;
	int result;
	size_t left;
} takes[] = {
	{ "nothing has come", "", 0, 0, 0 },
	{ "the header is not whole", "Q\1\0\0", 4, 0, 4 },
	{ "the payload is not whole", "Q\2\0\0\0a", 6, 0, 6 },
	{ "a payload may be empty", "Q\0\0\0\0", 5, 1, 0 },
	{ "a payload may reach the limit, and what follows stays", "Q\3\0\0\0xyzR", 9, 1, 1 },
	{ "the header alone shows a payload too large", "Q\4\0\0\0", 5, -EMSGSIZE, 5 },
	{ "the largest size does not wrap", "Q\xff\xff\xff\xff", 5, -EMSGSIZE, 5 },
};

START_TEST(take)
{
	AUTO(buffer_clear) struct buffer in = { 0 };
	struct frame frame;

	ck_assert_int_eq(buffer_append(&in, takes[_i].bytes, takes[_i].size), 0);
	ck_assert_msg(frame_take(&in, 3, &frame) == takes[_i].result && buffer_size(&in) == takes[_i].left,
		      "%s", takes[_i].reason);
}
END_TEST

START_TEST(frames_survive_any_split)
{
	AUTO(buffer_clear) struct buffer wire = { 0 }, in = { 0 };
	uint64_t seed = _i;
	size_t sizes[100], seen = 0;
	char data[700];
	struct frame frame;

	for (size_t i = 0; i < sizeof(data); i++)
		data[i] = (char)unit_random(&seed, 256);
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		sizes[i] = unit_random(&seed, sizeof(data) + 1);
		ck_assert_int_eq(frame_put(&wire, (char)i, data, sizes[i]), 0);
	}
	while (buffer_size(&wire) > 0) {
		size_t size = 1 + unit_random(&seed, buffer_size(&wire) < 200 ? buffer_size(&wire) : 200);

		ck_assert_int_eq(buffer_append(&in, buffer_front(&wire), size), 0);
		buffer_consume(&wire, size);
		for (; seen < COUNT_OF(sizes) && frame_take(&in, sizeof(data), &frame) == 1; seen++) {
			ck_assert(frame.type == (char)seen && frame.size == sizes[seen]);
			ck_assert_mem_eq(frame.data, data, frame.size);
		}
	}
	ck_assert_uint_eq(seen, COUNT_OF(sizes));
}
END_TEST

START_TEST(json_crosses_a_socket)
{
	AUTO(json_decref) json_t *sent = json_pack("{s:s#}", "with a NUL", "a\0b", 3), *got = NULL;
	AUTO(buffer_clear) struct buffer in = { 0 };
	struct frame frame;
	int ends[2];

	ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	ck_assert_int_eq(frame_send_json(ends[0], 'R', sent), 0);
	close(ends[0]);
	ck_assert_int_eq(frame_receive(ends[1], &in, 100, &frame), 1);
	got = frame_json(&frame);
	ck_assert(json_equal(sent, got));
	ck_assert_int_eq(frame_receive(ends[1], &in, 100, &frame), 0);
	ck_assert_ptr_null(frame_json(&(struct frame){ .data = "{", .size = 1 }));
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, take, 0, COUNT_OF(takes));
	tcase_add_loop_test(tests, frames_survive_any_split, 0, 4);
	tcase_add_test(tests, json_crosses_a_socket);
}
