#include "sched/peers/peer-auth.h"
#include "tests/unit/unit.h"

#define SERIAL_COUNT (8 * SERIALS_WINDOW)

START_TEST(a_serial_is_taken_once_unless_it_is_too_old)
{
	bool taken[SERIAL_COUNT] = { 0 };
	struct serials serials = { 0 };
	uint64_t highest = 0, seed = _i;

	for (uint64_t base = 0; base < SERIAL_COUNT - 2 * SERIALS_WINDOW; base++) {
		uint64_t serial;

		seed = seed * 6364136223846793005U + 1;
		serial = base + (seed >> 33) % (SERIALS_WINDOW * _i / 2);
		highest = serial > highest ? serial : highest;
		if (serials_take(&serials, serial) != (!taken[serial] && highest - serial < SERIALS_WINDOW))
			ck_abort_msg("serial %d was misjudged", (int)serial);
		taken[serial] = true;
	}
	ck_assert(serials_take(&serials, UINT64_MAX) && !serials_take(&serials, UINT64_MAX));
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, a_serial_is_taken_once_unless_it_is_too_old, 1, 5);
}
