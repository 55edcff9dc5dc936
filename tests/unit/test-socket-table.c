#include <arpa/inet.h>
#include <stdio.h>

#include "sched/loopback/socket-table.h"
#include "tests/unit/unit.h"

#define ROW "%5u: %s:%04X %s:0035 0A 00000000:00000000 00:00000000 00000000  1000        0 %u 1 0 100 0\n"

static const struct {
	const char *address, *expected;
} addresses[] = {
	{ "198.18.0.1", "198.18.0.1" },
	{ "::ffff:127.0.0.1", "127.0.0.1" },
	{ "::", "0.0.0.0" },
	{ "fd00::127.0.0.1", "255.255.255.255" }, /* it only ends as an IPv4 address does */
};

START_TEST(reads_a_row_as_linux_prints_it)
{
	uint32_t words[4];
	char text[33], line[256];
	size_t count = inet_pton(AF_INET, addresses[_i].address, words) > 0 ? 1 : 4;
	uint64_t seed = 17;

	inet_pton(count == 1 ? AF_INET : AF_INET6, addresses[_i].address, words);
	for (size_t i = 0; i < count; i++)
		snprintf(text + i * 8, 9, "%08X", words[i]);
	for (unsigned round = 0; round < 200; round++) {
		unsigned port = unit_random(&seed, 65536), inode = unit_random(&seed, UINT32_MAX);
		struct socket_row row;

		snprintf(line, sizeof(line), ROW, round, text, port, text, inode);
		ck_assert(socket_row_parse(line, &row));
		ck_assert_str_eq(inet_ntoa(row.local.sin_addr), addresses[_i].expected);
		ck_assert(ntohs(row.local.sin_port) == port && ntohs(row.remote.sin_port) == 53);
		ck_assert(row.state == 10 && row.inode == inode);
		line[unit_random(&seed, 60)] = 0;
		ck_assert_msg(!socket_row_parse(line, &row), "a line that is cut is no row");
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, reads_a_row_as_linux_prints_it, 0, COUNT_OF(addresses));
}
