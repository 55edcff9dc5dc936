/* The messages of a forwarded call, and the holder's side when they are lost, repeated or overtaken. */
#include <string.h>

#include "base/frame.h"
#include "base/jsonx.h"
#include "sched/peers/peer-message.h"
#include "sched/peers/peer-serve.h"
#include "sched/peers/peers.h"
#include "tests/unit/unit.h"

static json_t *through_text(json_t *json)
{
	AUTO(free) char *text = json_dumps(json, JSON_COMPACT);

	json_decref(json);
	ck_assert_ptr_nonnull(text);
	return json_loads(text, 0, NULL);
}

START_TEST(any_bytes_and_the_identity_arrive_as_they_were)
{
	struct caller sender = { .uid = 7,
				 .gid = 8,
				 .principal = { ROLE_AGENT, "demo", "token", "name", 9 } };
	AUTO(peer_message_clear) struct peer_message sent = { .call = "id", .input_serial = 1 };
	AUTO(peer_message_clear) struct peer_message got = { 0 };
	AUTO(json_decref) json_t *json = NULL;
	struct caller receiver = { 0 };
	struct peer_opening opening;
	unsigned seed = _i;
	char bytes[64];

	for (int i = 0; i < _i; i++)
		bytes[i] = (char)(rand_r(&seed) % (_i % 2 ? 256 : 4));
	sender.retry.operation = "file.write";
	sender.retry.params = json_pack("{s:o, s:i}", "content", json_stringn_nocheck(bytes, _i), "mode", 1);
	sent.opening = peer_opening_new(&sender, false);
	ck_assert_int_eq(buffer_append(&sent.input, bytes, _i), 0);
	json = through_text(peer_message_to_json(&sent, "demo"));
	ck_assert(peer_message_is_ours(json) && peer_message_read(json, &got) == 0);
	ck_assert(buffer_size(&got.input) == (size_t)_i && memcmp(buffer_front(&got.input), bytes, _i) == 0);
	ck_assert_int_eq(peer_opening_read(got.opening, &receiver, &opening), 0);
	ck_assert(json_equal(opening.params, sender.retry.params) && receiver.uid == 7 && receiver.gid == 8);
	ck_assert(receiver.principal.role == ROLE_AGENT && receiver.principal.expires_us == 9);
	ck_assert_str_eq(receiver.principal.context, "demo");
	ck_assert_str_eq(receiver.principal.token, "token");
	ck_assert_str_eq(receiver.principal.name, "name");
	json_decref(opening.params);
	caller_clear(&sender);
}

static struct config config = { .lease_timeout_ms = 60000 };
static struct node node = { .config = &config, .name = "holder" };
static struct peers peers;
static struct caller *served;
static struct buffer received;
static struct fault fault;
static int runs;

static void on_input(struct caller *caller, const char *data, size_t size)
{
	buffer_append(&received, data, size);
	caller->methods->want_input(caller);
}

static void operation(struct service *service, const char *name, const json_t *params, struct caller *caller)
{
	static const struct caller_handler handler = { .input = on_input };

	(void)service, (void)name, (void)params;
	runs++;
	served = caller;
	caller_attach(caller, &handler, NULL);
	caller->methods->want_input(caller);
}

static void on_reply(struct peer_call *call, bool is_whole)
{
	(void)call;
	ck_assert(is_whole);
	loop_quit(node.loop);
}

/* Returns the type of the answer's first frame. */
static char tell(struct peer_message message, const char *input, bool opens)
{
	struct caller sender = { .retry = { .operation = "file.write" } };
	struct peer_call call = { .reply = on_reply };
	AUTO(json_decref) json_t *json = NULL;
	char type;

	if (!node.loop) {
		ASSERT_OK(loop_new(CONFIG_LOOP_EPOLL, &node.loop, &fault), &fault);
		peers_init(&peers, &node, NULL);
		peers.call = operation;
		peers.inbox.is_looking = true; /* so it needs no volume */
	}
	strcpy(message.call, "id");
	message.opening = opens ? peer_opening_new(&sender, false) : NULL;
	buffer_append(&message.input, input, strlen(input));
	json = through_text(peer_message_to_json(&message, "demo"));
	peer_message_clear(&message);
	peer_call_start(&call, &peers, json);
	while (buffer_size(&call.answer) == 0)
		ASSERT_OK(loop_run(node.loop, &fault), &fault);
	type = buffer_front(&call.answer)[0];
	buffer_clear(&call.answer);
	return type;
}

#define MESSAGE(...) ((struct peer_message){ __VA_ARGS__ })

START_TEST(a_repeated_message_does_nothing_twice)
{
	int64_t frame = FRAME_HEADER_SIZE;

	for (int i = 0; i < 2; i++)
		ck_assert_int_eq(tell(MESSAGE(0), "", true), FORWARD_WANT_INPUT);
	for (int i = 0; i < 2; i++)
		ck_assert_int_eq(tell(MESSAGE(.taken = frame, .input_serial = 1), "a", false),
				 FORWARD_WANT_INPUT);
	ck_assert_int_eq(tell(MESSAGE(.taken = 2 * frame, .input_serial = 2), "b", false),
			 FORWARD_WANT_INPUT);
	ck_assert_int_eq(tell(MESSAGE(.taken = frame, .input_serial = 1), "a", false), FORWARD_NOTHING);
	ck_assert_int_eq(tell(MESSAGE(.taken = 9 * frame), "", false), PEER_FAULT);
	caller_reply(served, json_object());
	for (int i = 0; i < 2; i++)
		ck_assert_int_eq(tell(MESSAGE(.taken = 3 * frame), "", false), FORWARD_RESULT);
	ck_assert_int_eq(tell(MESSAGE(0), "", true), FORWARD_NOTHING);
	ck_assert(runs == 1 && buffer_size(&received) == 2 && memcmp(buffer_front(&received), "ab", 2) == 0);
	tell(MESSAGE(.taken = 3 * frame, .left = true, .is_last = true), "", false);
	ck_assert(list_is_empty(&peers.served));
}

START_TEST(an_opening_that_comes_after_its_caller_has_left_starts_nothing)
{
	ck_assert_int_eq(tell(MESSAGE(0), "", false), PEER_FAULT);
	ck_assert_int_eq(tell(MESSAGE(.left = true), "", false), FORWARD_NOTHING);
	ck_assert_int_eq(tell(MESSAGE(0), "", true), PEER_FAULT);
	ck_assert_int_eq(runs, 0);
}

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, any_bytes_and_the_identity_arrive_as_they_were, 0, 32);
	tcase_add_test(tests, a_repeated_message_does_nothing_twice);
	tcase_add_test(tests, an_opening_that_comes_after_its_caller_has_left_starts_nothing);
}
