#include "sched/receipts/capture.h"
#include "tests/unit/unit.h"

static char stream[4096];
static size_t memory_left = SIZE_MAX;

void *__real_realloc(void *data, size_t size);
void *__wrap_realloc(void *data, size_t size);

void *__wrap_realloc(void *data, size_t size)
{
	return size > memory_left ? NULL : __real_realloc(data, size);
}

static void check_output(struct output output, size_t total, size_t kept)
{
	size_t tail = kept - output.head_size;

	ck_assert(output.total == (int64_t)total && output.size == kept);
	ck_assert_uint_eq(output.head_size, total > kept ? kept / 2 : kept);
	if (kept == 0)
		ck_assert_ptr_null(output.data);
	else
		ck_assert(!memcmp(output.data, stream, output.head_size) &&
			  !memcmp(output.data + output.head_size, stream + total - tail, tail));
	free(output.data);
}

static uint64_t fill_stream(uint64_t seed)
{
	for (size_t i = 0; i < sizeof(stream); i++)
		stream[i] = (char)unit_random(&seed, 256);
	return seed;
}

START_TEST(keeps_head_and_tail_however_they_arrive)
{
	uint64_t seed = fill_stream(1);

	for (size_t limit = 0; limit < 200; limit++) {
		struct capture capture = { .limit = limit };
		struct output output;
		size_t total = 0;

		for (int step = 0; step < 15; step++) {
			size_t size = unit_random(&seed, step % 5 == 4 ? 250 : 20);

			capture_add(&capture, stream + total, size);
			total += size;
			ck_assert(capture.capacity <= limit && capture_copy(&capture, &output) == 0);
			check_output(output, total, total < limit ? total : limit);
		}
		capture_take(&capture, &output);
		check_output(output, total, total < limit ? total : limit);
		capture_add(&capture, stream, 1);
		capture_take(&capture, &output);
		check_output(output, 1, limit > 0);
	}
}
END_TEST

START_TEST(keeps_less_without_memory)
{
	struct capture capture = { .limit = 1000 };
	struct output output;

	fill_stream(2);
	capture_add(&capture, stream, 40);
	memory_left = 0;
	capture_add(&capture, stream + 40, 13);
	memory_left = SIZE_MAX;
	capture_add(&capture, stream + 53, 11);
	capture_take(&capture, &output);
	check_output(output, 64, 40);
}
END_TEST

START_TEST(spans_give_exactly_the_kept_bytes_from_any_offset)
{
	struct capture capture = { .limit = _i };

	fill_stream(_i + 1);
	for (int64_t total = 0; total < 200; total += 7, capture_add(&capture, stream + total - 7, 7)) {
		int64_t head = _i / 2, tail_start = total - (_i - head);

		for (int64_t offset = 0; offset <= total; offset++) {
			struct span span = capture_span(&capture, offset);
			int64_t first = offset >= head && offset < tail_start ? tail_start : offset;

			ck_assert_int_eq(span.size ? span.offset : total, first);
			ck_assert(!span.size || !memcmp(span.data, stream + span.offset, span.size));
		}
	}
	capture_clear(&capture);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_test(tests, keeps_head_and_tail_however_they_arrive);
	tcase_add_loop_test(tests, spans_give_exactly_the_kept_bytes_from_any_offset, 0, 40);
	tcase_add_test(tests, keeps_less_without_memory);
}
