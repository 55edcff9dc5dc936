#include <resolv.h>
#include <stdio.h>
#include <string.h>

#include "sched/loopback/dns.h"
#include "tests/unit/unit.h"

static struct dns_message query_for(const char *name, int class)
{
	struct dns_message message;
	int size = res_mkquery(ns_o_query, name, class, ns_t_a, NULL, 0, NULL, message.data, NS_PACKETSZ);

	ck_assert_int_gt(size, 0);
	message.size = size;
	return message;
}

static const struct {
	const char *name, *host;
	int class;
	const char *reason;
} questions[] = {
	{ "A.Example.", "a.example", ns_c_in, "any case" },
	{ "a\\.example", "", ns_c_in, "a dot within a label is not the declared name" },
	{ "a\\000.example", "", ns_c_in, "a NUL" },
	{ "0x7f.1", "", ns_c_in, "an address" },
	{ ".", "", ns_c_in, "the root" },
	{ "a.example", "", ns_c_chaos, "another class" },
};

START_TEST(reads_a_question_and_answers_it)
{
	struct dns_message message = query_for(questions[_i].name, questions[_i].class), query = message;
	struct in_addr address = { 0x01020304 };
	struct dns_question question;
	ns_msg reply;
	ns_rr record;

	ck_assert(dns_read_query(&message, &question));
	ck_assert_msg(!strcmp(question.host, questions[_i].host), "%s: %s", questions[_i].reason,
		      question.host);
	dns_make_reply(&message, ns_r_noerror, &address);
	ck_assert_int_eq(ns_initparse(message.data, (int)message.size, &reply), 0);
	ck_assert_int_eq(ns_msg_id(reply), ns_get16(query.data));
	ck_assert_int_eq(ns_parserr(&reply, ns_s_an, 0, &record), 0);
	ck_assert_int_eq(memcmp(ns_rr_rdata(record), &address, sizeof(address)), 0);
	ck_assert_msg(!dns_read_query(&message, &question), "a reply is no query");
}
END_TEST

START_TEST(a_damaged_query_is_dropped_or_gets_a_whole_reply)
{
	uint64_t seed = 17;
	unsigned answered = 0;

	for (int round = 0; round < 20000; round++) {
		struct dns_message message = query_for("db.corp.example", ns_c_in);
		struct dns_question question;
		ns_msg reply;

		message.data[unit_random(&seed, message.size)] = unit_random(&seed, 256);
		message.size -= unit_random(&seed, 4) ? 0 : unit_random(&seed, message.size);
		if (!dns_read_query(&message, &question))
			continue;
		answered++;
		dns_make_reply(&message, ns_r_noerror, &(struct in_addr){ 1 });
		if (ns_initparse(message.data, (int)message.size, &reply) < 0)
			ck_abort_msg("round %d", round);
	}
	ck_assert(answered > 1000 && answered < 19000);
}
END_TEST

START_TEST(an_address_stands_for_one_name_until_that_gives_way)
{
	struct dns_names names = { 0 };
	struct in_addr first, again, last;
	char host[32];

	ck_assert_int_eq(dns_names_assign(&names, "first.example", &first), 0);
	for (int i = 0; i < DNS_NAMES_MAX; i++) {
		ck_assert_int_eq(dns_names_assign(&names, "first.example", &again), 0);
		ck_assert_uint_eq(again.s_addr, first.s_addr);
		snprintf(host, sizeof(host), "%d.example", i);
		ck_assert_int_eq(dns_names_assign(&names, host, &last), 0);
	}
	ck_assert_str_eq(dns_names_find(&names, last), host);
	ck_assert_ptr_null(dns_names_find(&names, first));
	dns_names_clear(&names);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, reads_a_question_and_answers_it, 0, COUNT_OF(questions));
	tcase_add_test(tests, a_damaged_query_is_dropped_or_gets_a_whole_reply);
	tcase_add_test(tests, an_address_stands_for_one_name_until_that_gives_way);
}
