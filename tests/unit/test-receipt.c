#include <stdio.h>

#include "base/io.h"
#include "base/jsonx.h"
#include "sched/receipts/receipt.h"
#include "tests/unit/unit.h"

#define BYTES(text) text, sizeof(text) - 1

static char *copy(const char *data, size_t size)
{
	return memcpy(calloc(1, size + 1), data, size);
}

/* Checks the fields that expected names, after a request through JSON text. Frees the receipt. */
static void check_json(struct receipt *receipt, bool with_output, const char *expected, const char *reason)
{
	AUTO(json_decref) json_t *object = receipt_to_json(receipt, with_output);
	AUTO(free) char *text = json_dumps(object, 0);
	AUTO(json_decref) json_t *parsed = json_loads(text, JSON_ALLOW_NUL, NULL);
	AUTO(json_decref) json_t *wanted = json_loads(expected, JSON_ALLOW_NUL, NULL);
	const char *name;
	json_t *value;

	ck_assert_msg(parsed && wanted, "%s: not JSON", reason);
	json_object_foreach (wanted, name, value)
		ck_assert_msg(json_equal(value, json_object_get(parsed, name)), "%s: %s in %s", reason, name,
			      text);
	ck_assert_uint_eq(json_object_size(parsed), with_output ? 50 : 47);
	receipt_free(receipt);
}

START_TEST(the_unknown_is_null)
{
	static const char *const flags[] = { "stdin", "background", "tty" };
	AUTO(receipt_free) struct receipt *receipt = receipt_new();
	AUTO(json_decref) json_t *object = receipt_to_json(receipt, true);
	const char *name;
	json_t *value;

	ck_assert_str_eq(json_string_value(json_object_get(object, "state")), "submitted");
	for (size_t i = 0; i < COUNT_OF(flags); i++) {
		ck_assert(json_is_false(json_object_get(object, flags[i])));
		json_object_del(object, flags[i]);
	}
	json_object_foreach (object, name, value)
		ck_assert_msg(json_is_null(value) || !strcmp(name, "state") || !strcmp(name, "lossy"), "%s",
			      name);
}
END_TEST

START_TEST(prints_units_and_times)
{
	struct receipt *receipt = receipt_new();

	receipt->state = JOB_TIMED_OUT;
	receipt->exit_code = 0;
	receipt->signal = 9;
	receipt->timeout_ms = _i ? 1500 : 300000;
	receipt->started_us = 1000001;
	receipt->ended_us = _i ? 5 : 3500001;
	receipt->user_cpu_us = 12999;
	receipt->identity = json_object();
	receipt->changes = json_pack("{s:[s]}", "created", "a");
	check_json(
		receipt, false,
		_i ? "{\"timeout_seconds\": 1.5, \"duration_ms\": null}"
		   : "{\"state\": \"timed_out\", \"exit_code\": 0, \"signal\": 9, \"timeout_seconds\": 300,"
		     "\"started_at\": \"1970-01-01T00:00:01.000001Z\", \"duration_ms\": 2500,"
		     "\"user_cpu_ms\": 12, \"changes\": {\"created\": [\"a\"]}}",
		_i ? "a fraction, and a clock set back" : "whole values");
}
END_TEST

static const struct {
	const char *command;
	size_t size;
	bool is_argv;
	const char *expected, *reason;
} commands[] = {
	{ BYTES("echo 'a'\xff"), false, "{\"command\": \"echo 'a'\\ufffd\", \"argv\": null}", "a script" },
	{ BYTES("ls\0--color=no\0"), true,
	  "{\"command\": \"ls --color=no\", \"argv\": [\"ls\", \"--color=no\"]}", "plain words" },
	{ BYTES("a\0\0b c\0"), true, "{\"command\": \"a '' 'b c'\", \"argv\": [\"a\", \"\", \"b c\"]}",
	  "empty, and a space" },
	{ BYTES("A=1\0"), true, "{\"command\": \"'A=1'\"}", "not an assignment" },
	{ BYTES("time\0time\0"), true, "{\"command\": \"'time' time\"}", "not a keyword" },
};

START_TEST(prints_commands)
{
	struct receipt *receipt = receipt_new();

	receipt->command = copy(commands[_i].command, commands[_i].size);
	receipt->command_size = commands[_i].size;
	receipt->is_argv = commands[_i].is_argv;
	check_json(receipt, false, commands[_i].expected, commands[_i].reason);
}
END_TEST

START_TEST(a_shell_reads_back_the_arguments)
{
	static const char start[] = "printf\0%s\\0", letters[] = "\0\0a'\"\\$*~# \n;=`{,}!";
	AUTO(receipt_free) struct receipt *receipt = receipt_new();
	AUTO(json_decref) json_t *object = NULL;
	AUTO(free) char *printed = NULL;
	char command[2000] = { 0 };
	uint64_t seed = 5;
	size_t size;
	FILE *shell;

	memcpy(command, start, sizeof(start));
	for (size_t i = sizeof(start); i < sizeof(command) - 1; i++)
		command[i] = letters[unit_random(&seed, sizeof(letters))];
	receipt->command = copy(command, sizeof(command));
	receipt->command_size = sizeof(command);
	receipt->is_argv = true;
	object = receipt_to_json(receipt, false);
	shell = popen(json_string_value(json_object_get(object, "command")), "r");
	ck_assert_int_eq(io_read_all(fileno(shell), 4096, &printed, &size), 0);
	ck_assert_int_eq(pclose(shell), 0);
	ck_assert_uint_eq(size, sizeof(command) - sizeof(start));
	ck_assert_mem_eq(printed, command + sizeof(start), size);
}
END_TEST

static const struct {
	const char *data;
	size_t size, head_size;
	int64_t total, other_total;
	const char *expected, *reason;
} outputs[] = {
	{ BYTES("a\0b"), 3, 3, 0,
	  "{\"stdout\": \"a\\u0000b\", \"stderr\": \"\", \"truncated\": false, \"lossy\": false, "
	  "\"stdout_gap\": null}",
	  "a NUL" },
	{ BYTES("abyz"), 2, 26, -1,
	  "{\"stdout\": \"abyz\", \"stderr\": null, \"stdout_bytes\": 26, \"truncated\": true, "
	  "\"stdout_gap\": {\"offset\": 2, \"bytes\": 22}}",
	  "a gap" },
	{ BYTES("\xc3\xa9"), 1, 9, 0, "{\"stdout\": \"\\ufffd\\ufffd\", \"lossy\": true}",
	  "no character spans a gap" },
	{ BYTES("\xc3\xa9"), 1, 2, -1, "{\"stdout\": \"\\u00e9\", \"lossy\": false, \"truncated\": null}",
	  "no gap, no split" },
	{ BYTES(""), 0, 5, 0, "{\"stdout\": \"\", \"stdout_gap\": {\"offset\": 0, \"bytes\": 5}}",
	  "nothing kept" },
};

START_TEST(prints_output)
{
	struct receipt *receipt = receipt_new();
	size_t size = outputs[_i].size;

	receipt->output[STREAM_OUT] = (struct output){ size ? copy(outputs[_i].data, size) : NULL, size,
						       outputs[_i].head_size, outputs[_i].total };
	receipt->output[STREAM_ERR].total = outputs[_i].other_total;
	check_json(receipt, true, outputs[_i].expected, outputs[_i].reason);
}
END_TEST

START_TEST(any_bytes_give_valid_json)
{
	uint64_t seed = 9;

	for (int round = 0; round < 300; round++) {
		struct receipt *receipt = receipt_new();
		char bytes[24];

		for (size_t i = 0; i < sizeof(bytes); i++)
			bytes[i] = (char)unit_random(&seed, 256);
		receipt->command = copy(bytes, sizeof(bytes));
		receipt->command_size = sizeof(bytes);
		receipt->is_argv = round % 2;
		receipt->reason = copy(bytes, sizeof(bytes));
		receipt->output[STREAM_ERR] = (struct output){ copy(bytes, sizeof(bytes)), sizeof(bytes),
							       unit_random(&seed, sizeof(bytes)), 99 };
		check_json(receipt, true, "{\"stderr_bytes\": 99}", "random bytes");
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_test(tests, the_unknown_is_null);
	tcase_add_loop_test(tests, prints_units_and_times, 0, 2);
	tcase_add_loop_test(tests, prints_commands, 0, COUNT_OF(commands));
	tcase_add_test(tests, a_shell_reads_back_the_arguments);
	tcase_add_loop_test(tests, prints_output, 0, COUNT_OF(outputs));
	tcase_add_test(tests, any_bytes_give_valid_json);
}
