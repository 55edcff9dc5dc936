#include <stdio.h>

#include "sched/egress/inject-encode.h"
#include "sched/egress/inject.h"
#include "tests/unit/redact-properties.h"
#include "tests/unit/unit.h"

#define SECRET "s3/c+r t\"&"
#define IN_QUERY "s3%2Fc%2Br%20t%22%26"
#define KEY "workfs.key.placeholder"
#define BASIC_KEY "bWU6d29ya2ZzLmtleS5wbGFjZWhvbGRlcg==" /* me:KEY */
#define BASIC_SECRET "bWU6czMvYytyIHQiJg=="              /* me:SECRET */

static const struct inject_target api = { true, "api.test", 443, "GET", "/v1/x" };
static struct injector *injector;
static struct injection *injection;
static struct fault fault;

static void end(void)
{
	injection_free(TAKE(injection));
	injector_free(TAKE(injector));
}

static int begin(const struct inject_target *target)
{
	AUTO(json_decref)
	json_t *plan =
		json_pack("{s:{s:s, s:[ss]}, s:{s:s, s:[s], s:s}, s:{s:s, s:[s], s:s}, s:{s:s, s:[s], s:s}, "
			  "s:{s:s, s:[s]}}",
			  "key", "secret", SECRET, "endpoints", "GET api.test/v1", "http://plain.test", "llm",
			  "file", "token", "endpoints", "llm.test", "header",
			  "Authorization: Bearer {secret}!", "git", "secret", SECRET, "endpoints", "git.test",
			  "basic_user", "me", "late", "secret", "loser", "endpoints", "git.test", "header",
			  "authorization: {secret}", "lost", "flaw", "it is unset", "endpoints", "api.test");

	end();
	ASSERT_OK(injector_new(plan, &injector, &fault), &fault);
	return injection_begin(injector, target, &injection, &fault);
}

static void assert_header(const char *name, const char *value, const char *expected)
{
	AUTO(free) char *sent = NULL;

	ASSERT_OK(injection_header(injection, name, value, &sent, &fault), &fault);
	ck_assert_pstr_eq(sent, expected);
}

static const struct {
	const char *name, *value, *sent;
} headers[] = {
	{ "Authorization", "Bearer " KEY, "Bearer " SECRET },
	{ "X-Two", KEY KEY "x", SECRET SECRET "x" },
	{ "authorization", "basic  " BASIC_KEY, "Basic " BASIC_SECRET },
	{ "Authorization", "Basic bWU6d29ya2ZzLmtleS5wbGFjZWhvbGRlcg", "Basic " BASIC_SECRET },
	{ "Authorization", "Basic " KEY, "Basic " SECRET },
	{ "Authorization", "Basic bWU6b3du", "Basic bWU6b3du" },
	{ "Authorization", "Basic ", "Basic " },
	{ "X-Cut", "workfs.key.placeholde", "workfs.key.placeholde" },
	{ "X-Other", "workfs.git.placeholder", "workfs.git.placeholder" },
	{ "Host", KEY, KEY },
	{ "referer", KEY, KEY },
	{ "accept-encoding", "gzip", NULL },
	{ "Accept", "", "" },
};

START_TEST(swaps_in_headers)
{
	ASSERT_OK(begin(&api), &fault);
	assert_header(headers[_i].name, headers[_i].value, headers[_i].sent);
	end();
}
END_TEST

static const struct {
	struct inject_target target;
	bool is_sent;
} targets[] = {
	{ { true, "API.test.", 443, "GET", "/v1" }, true },
	{ { false, "plain.test", 80, "POST", "/" }, true },
	{ { false, "api.test", 443, "GET", "/v1" }, false },
	{ { false, "api.test", 80, "GET", "/v1" }, false },
	{ { true, "api.test", 444, "GET", "/v1" }, false },
	{ { true, "api.test.other.test", 443, "GET", "/v1" }, false },
	{ { true, "git.test", 443, "GET", "/v1" }, false },
	{ { true, "api.test", 443, "POST", "/v1" }, false },
	{ { false, "plain.test", 80, "TRACE", "/" }, false },
	{ { true, "api.test", 443, "GET", "/v10" }, false },
	{ { true, "api.test", 443, "GET", "/v1/../admin" }, false },
	{ { true, "api.test", 443, "GET", "/v1/%2e%2e/admin" }, false },
};

START_TEST(swaps_for_its_endpoints_alone)
{
	AUTO(free) char *query = NULL;

	ASSERT_OK(begin(&targets[_i].target), &fault);
	ck_assert(injection || !targets[_i].is_sent);
	if (injection) {
		ASSERT_OK(injection_query(injection, "a=%2f&k=" KEY, &query, &fault), &fault);
		ck_assert_str_eq(query, targets[_i].is_sent ? "a=%2f&k=" IN_QUERY : "a=%2f&k=" KEY);
		assert_header("X-Key", KEY, targets[_i].is_sent ? SECRET : KEY);
	}
	end();
}
END_TEST

START_TEST(replaces_auth_with_the_file_as_it_is_now)
{
	const struct inject_target llm = { true, "llm.test", 443, "POST", "/" };

	ck_assert_int_eq(begin(&llm), -ENOENT);
	ck_assert_ptr_nonnull(strstr(fault.text, "credential \"llm\""));
	unit_write_file("token", "one\n");
	ASSERT_OK(begin(&llm), &fault);
	ck_assert_str_eq(injection_headers(injection)[1], "Authorization: Bearer one!");
	injection_free(TAKE(injection));
	unit_write_file("token", "two\n");
	ASSERT_OK(injection_begin(injector, &llm, &injection, &fault), &fault);
	ck_assert_str_eq(injection_headers(injection)[0], "Accept-Encoding: identity");
	ck_assert_str_eq(injection_headers(injection)[1], "Authorization: Bearer two!");
	assert_header("AUTHORIZATION", "mine", NULL);
	assert_header("x-api-key", "mine", NULL);
	assert_header("Auth", "workfs.llm.placeholder", "workfs.llm.placeholder");
	end();
}
END_TEST

START_TEST(the_first_credential_for_a_header_wins)
{
	ASSERT_OK(begin(&(struct inject_target){ true, "git.test", 443, "GET", "/" }), &fault);
	ck_assert_str_eq(injection_headers(injection)[1], "Authorization: Basic " BASIC_SECRET);
	ck_assert_ptr_null(injection_headers(injection)[2]);
	ck_assert_str_eq(injection_used(injection, 0), "git");
	ck_assert_ptr_null(injection_used(injection, 1));
	end();
}
END_TEST

START_TEST(refuses_what_it_cannot_do)
{
	AUTO(free) char *text = NULL;

	ASSERT_OK(begin(&api), &fault);
	ck_assert_int_eq(injection_query(injection, "workfs.lost.placeholder", &text, &fault), -ENOENT);
	ck_assert_str_eq(fault.text, "credential \"lost\": it is unset");
	ASSERT_OK(injection_reply_header(injection, "Content-Encoding", "gzip", &text, &fault), &fault);
	free(TAKE(text));
	for (int i = 1; i < 32; i++)
		assert_header("X-Key", KEY, SECRET);
	ck_assert_int_eq(injection_query(injection, KEY, &text, &fault), -E2BIG);
	ck_assert_int_eq(injection_reply_header(injection, "content-encoding", "identity, br", &text, &fault),
			 -EPROTO);
	ASSERT_OK(injection_reply_header(injection, "Transfer-Encoding", "Chunked", &text, &fault), &fault);
	end();
}
END_TEST

static const struct {
	const char *echo, *stand_in;
} echoes[] = {
	{ SECRET, KEY },
	{ IN_QUERY, KEY },
	{ "s3%2fc%2br%20t%22%26", KEY },
	{ "s3%2Fc%2Br+t%22%26", KEY },
	{ "s3/c%2Br%20t%22%26", KEY },
	{ "s3/c+r t\\\"&", KEY },
	{ "s3\\/c+r t\\\"&", KEY },
	{ BASIC_SECRET, BASIC_KEY },
	{ "bWU6czMvYytyIHQiJg", BASIC_KEY },
};

START_TEST(redacts_echoes)
{
	AUTO(buffer_clear) struct buffer out = { 0 };
	AUTO(free) char *header = NULL;
	char text[128], expected[128];
	size_t size = (size_t)snprintf(text, sizeof(text), "<%s>", echoes[_i].echo);

	ASSERT_OK(begin(&api), &fault);
	assert_header("Authorization", "Basic " BASIC_KEY, "Basic " BASIC_SECRET);
	ASSERT_OK(injection_reply_header(injection, "Location", text, &header, &fault), &fault);
	snprintf(expected, sizeof(expected), "<%s>", echoes[_i].stand_in);
	ck_assert_str_eq(header, expected);
	for (size_t i = 0; i < size; i++)
		ck_assert_int_eq(injection_reply_body(injection, text + i, 1, &out), 0);
	memset(text + 1, '*', size - 2);
	ck_assert_uint_eq(buffer_size(&out), size);
	ck_assert_mem_eq(buffer_front(&out), text, size);
	end();
}
END_TEST

/* Few letters make matches and overlaps common. */
static void random_text(uint64_t *seed, char *text, unsigned bound, const char *letters)
{
	for (unsigned size = 1 + unit_random(seed, bound - 1); size > 0; size--)
		*text++ = letters[unit_random(seed, (unsigned)strlen(letters))];
	*text = 0;
}

START_TEST(redaction_does_not_depend_on_the_pieces)
{
	uint64_t seed = 1;

	for (int round = 0; round < 3000; round++) {
		AUTO(redactor_clear) struct redactor redactor = { 0 };
		AUTO(free) char *whole = NULL;
		char one[7], two[7], text[60];

		random_text(&seed, one, sizeof(one), "ab");
		random_text(&seed, two, sizeof(two), "abc");
		random_text(&seed, text, sizeof(text), "aabbc");
		if (!redaction_holds((const char *[]){ one, two }, text, strlen(text),
				     1 + unit_random(&seed, 9)))
			ck_abort_msg("%s and %s in %s", one, two, text);
		if (redactor_add(&redactor, one, "1") == 0 && redactor_add(&redactor, two, "2") == 0)
			whole = redactor_text(&redactor, text);
		ck_assert_msg(whole && !strstr(whole, one) && !strstr(whole, two), "%s", text);
	}
}
END_TEST

START_TEST(base64_comes_back)
{
	uint64_t seed = 2;

	for (int round = 0; round < 1000; round++) {
		AUTO(free) char *encoded = NULL, *decoded = NULL;
		char text[40];

		random_text(&seed, text, sizeof(text), "a:\x01\xff\xfb~");
		encoded = encode_base64(text);
		if (round % 2)
			encoded[strcspn(encoded, "=")] = 0;
		decoded = decode_base64(encoded);
		ck_assert_str_eq(decoded, text);
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, swaps_in_headers, 0, COUNT_OF(headers));
	tcase_add_loop_test(tests, swaps_for_its_endpoints_alone, 0, COUNT_OF(targets));
	tcase_add_test(tests, replaces_auth_with_the_file_as_it_is_now);
	tcase_add_test(tests, the_first_credential_for_a_header_wins);
	tcase_add_test(tests, refuses_what_it_cannot_do);
	tcase_add_loop_test(tests, redacts_echoes, 0, COUNT_OF(echoes));
	tcase_add_test(tests, redaction_does_not_depend_on_the_pieces);
	tcase_add_test(tests, base64_comes_back);
}
