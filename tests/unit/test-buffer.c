#include <fcntl.h>
#include <signal.h>
#include <string.h>

#include "base/buffer.h"
#include "base/io.h"
#include "tests/unit/unit.h"

START_TEST(behaves_as_a_queue)
{
	AUTO(buffer_clear) struct buffer buffer = { 0 };
	uint64_t seed = _i;
	size_t added = 0, taken = 0;
	char chunk[300];

	for (int step = 0; step < 2000; step++) {
		size_t size = unit_random(&seed, sizeof(chunk)), wrong = 0;

		for (size_t i = 0; i < size; i++)
			chunk[i] = (char)(added++ % 251);
		ck_assert_int_eq(buffer_append(&buffer, chunk, size), 0);
		size = unit_random(&seed, buffer_size(&buffer) + 1);
		for (size_t i = 0; i < size; i++)
			wrong += buffer_front(&buffer)[i] != (char)(taken++ % 251);
		buffer_consume(&buffer, size);
		ck_assert(wrong == 0 && buffer_size(&buffer) == added - taken);
	}
	ck_assert_msg(buffer.capacity < 16384, "memory follows what is held, not what has passed through");
}
END_TEST

START_TEST(write_keeps_what_a_full_pipe_refuses)
{
	static const char data[1 << 20];
	AUTO(buffer_clear) struct buffer out = { 0 }, in = { 0 };
	int ends[2];

	ck_assert_int_eq(pipe2(ends, O_NONBLOCK), 0);
	ck_assert_int_eq(fcntl(ends[1], F_SETPIPE_SZ, 65536), 65536);
	ck_assert_int_eq(buffer_read(&in, ends[0], 10), -EAGAIN);
	ck_assert_int_eq(buffer_append(&out, data, sizeof(data)), 0);
	ck_assert_int_eq(buffer_write(&out, ends[1]), 0);
	ck_assert_uint_eq(buffer_size(&out), sizeof(data) - 65536);
	ck_assert_int_eq(buffer_read(&in, ends[0], 10), 10);
	ck_assert_uint_eq(buffer_size(&in), 10);
	signal(SIGPIPE, SIG_IGN);
	close(ends[0]);
	ck_assert_int_eq(buffer_write(&out, ends[1]), -EPIPE);
}
END_TEST

START_TEST(read_all_holds_its_limit)
{
	AUTO(free) char *text = NULL;
	AUTO(close) int fd = -1;
	size_t size = 0;

	unit_write_file("file", "12345");
	fd = open("file", O_RDONLY);
	ck_assert_int_eq(io_read_all(fd, 4, &text, &size), -EFBIG);
	ck_assert_int_eq(lseek(fd, 0, SEEK_SET), 0);
	ck_assert_int_eq(io_read_all(fd, 5, &text, &size), 0);
	ck_assert_str_eq(text, "12345");
	ck_assert_uint_eq(size, 5);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, behaves_as_a_queue, 0, 4);
	tcase_add_test(tests, write_keeps_what_a_full_pipe_refuses);
	tcase_add_test(tests, read_all_holds_its_limit);
}
