#include "tests/unit/mcp-properties.h"
#include "tests/unit/unit.h"

static const struct {
	const char *output, *text, *reason;
	bool is_redrawn;
} outputs[] = {
	{ "\033[1;31mred\033[m\033[K!\r\n", "red!\n", "as grep colours", false },
	{ "10%\r100%\r5\n", "5\n", "the last form of a line", true },
	{ "50%\r", "50%", "nothing has replaced it yet", false },
	{ "|\033[1G\033[0K/\033[1G\033[0Kdone\n", "done\n", "npm's spinner", true },
	{ "wait -\b \b\\\b \bok N\bNé\b\n", "wait ok N\n", "backspaces", true },
	{ "a 1\nb 1\n\033[2Aa 2\nb 2\nend", "a 2\nb 2\nend", "a block is redrawn", true },
	{ "a 1\nb 1\n\033[2A\033[2K\ra 2\r\033[2Bend", "a 2\nb 1\nend", "one line of it is", true },
	{ "log\n1\n2\n\033[2F\033[Jdone\n", "log\ndone\n", "it is erased", true },
	{ "a\n\033[99Ab", "b\n", "up past the top", true },
	{ "error\n\033[2J\033[Hnew", "error\nnew", "clearing the screen hides nothing", false },
	{ "\033]0;never ends\nnext", "\nnext", "a broken sequence ends with its line", false },
};

START_TEST(renders)
{
	AUTO(buffer_clear) struct buffer text = { 0 };
	bool is_redrawn = false;

	ck_assert_int_eq(
		plain_text_render(outputs[_i].output, strlen(outputs[_i].output), &text, &is_redrawn), 0);
	ck_assert_int_eq(is_redrawn, outputs[_i].is_redrawn);
	ck_assert_int_eq(buffer_append(&text, "", 1), 0);
	ck_assert_msg(strcmp(buffer_front(&text), outputs[_i].text) == 0, "%s: got \"%s\"",
		      outputs[_i].reason, buffer_front(&text));
}
END_TEST

static const struct {
	const char *message, *ids, *reason;
} messages[] = {
	{ "{\"method\":\"\\ud83d\", \"id\" : \"a b\"}", "[\"a b\"]", "the id comes last" },
	{ "{\"id\":1,\"method\":\"x\",\"params\":{\"id\":2,\"a\":\"", "[1]", "cut short" },
	{ "{\"method\":\"x\",\"id\":12", "[]", "the id itself may be cut short" },
	{ "{\"method\":\"\\\\\",\"a\":\"\\\",\\\"id\\\":2,\",\"id\":3}", "[3]", "one in a string is none" },
	{ "[{\"method\":1,\"id\":1},{\"method\":1},{\"id\":2,\"method\":1e999}]", "[1,2]", "a batch" },
	{ "{\"id\":1,\"result\":\"\xff\"}", "[]", "a response" },
	{ "{\"method\":1,\"id\":[5]}", "[]", "no id has that type" },
};

START_TEST(finds_ids)
{
	AUTO(json_decref) json_t *ids = ids_scanned(messages[_i].message, strlen(messages[_i].message), 0);
	AUTO(free) char *text = json_dumps(ids, JSON_COMPACT);

	ck_assert_msg(strcmp(text, messages[_i].ids) == 0, "%s: got %s", messages[_i].reason, text);
}
END_TEST

START_TEST(properties_hold)
{
	static const char *const pieces[] = { "a",      "é",      "\n",      "\r",     "\b",
					      "",       "\033[A", "\033[3A", "\033[B", "\033[J",
					      "\033[K", "\033",   "{",       "}",      "[",
					      "\"",     "\\",     ":",       ",",      "\"id\":1" };
	uint64_t seed = 1;

	for (int round = 0; round < 3000; round++) {
		AUTO(buffer_clear) struct buffer bytes = { 0 };

		for (int i = 0; i < 30; i++) {
			const char *piece = pieces[unit_random(&seed, COUNT_OF(pieces))];

			buffer_append(&bytes, piece, piece[0] ? strlen(piece) : 1);
		}
		ck_assert(rendering_is_plain(buffer_front(&bytes), buffer_size(&bytes)));
		ck_assert(scan_finds_id(buffer_front(&bytes), buffer_size(&bytes)));
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, renders, 0, COUNT_OF(outputs));
	tcase_add_loop_test(tests, finds_ids, 0, COUNT_OF(messages));
	tcase_add_test(tests, properties_hold);
}
