/* What tokens may do to tokens. Of a scheduler, these operations use only its loop, workers and volume. */
#include <stdio.h>
#include <string.h>

#include "api/calls/tokens.h"
#include "base/clock.h"
#include "base/jsonx.h"
#include "sched/jobs/approvals.h"
#include "tests/unit/unit.h"

static struct scheduler scheduler;
static struct service service = { .scheduler = &scheduler };
static const struct principal owner = { .role = ROLE_SOCKET };

static struct {
	bool is_done;
	int code;
	json_t *result;
	struct principal principal;
} last;

static void on_end(void *data, const struct fault *fault)
{
	(void)data;
	last.code = fault ? fault->code : 0;
	last.is_done = true;
	loop_quit(scheduler.node.loop);
}

static void on_finish(struct caller *caller, const json_t *result, const struct fault *fault)
{
	json_decref(last.result);
	last.result = json_deep_copy(result);
	on_end(caller, fault);
}

static void on_check(void *data, const struct principal *principal, const struct fault *fault)
{
	if (principal)
		last.principal = *principal;
	on_end(data, fault);
}

static int await(void)
{
	struct fault fault;

	while (!last.is_done)
		ck_assert_int_eq(loop_run(scheduler.node.loop, &fault), 0);
	last.is_done = false;
	return last.code;
}

static int call(const struct principal *principal, const char *operation, json_t *params)
{
	static const struct caller_methods methods = { .finish = on_finish };
	struct caller caller = { .methods = &methods, .principal = *principal };

	operation_call(&service, operation, params, &caller);
	json_decref(params);
	return await();
}

static struct principal create(const struct principal *maker, const char *params)
{
	struct token_check check;

	ck_assert_int_eq(call(maker, "token.create", json_loads(params, 0, NULL)), 0);
	token_check(&check, &service, json_string_value(json_object_get(last.result, "token")), on_check,
		    NULL);
	ck_assert_int_eq(await(), 0);
	return last.principal;
}

static int token_revoke(const struct principal *principal, const struct principal *target)
{
	return call(principal, "token.revoke", json_pack("{s:s}", "token", target->token));
}

static void set_up(void)
{
	struct fault fault;

	ck_assert_int_eq(volume_open(unit_dir(), &scheduler.node.volume, &fault), 0);
	ck_assert_int_eq(loop_new(CONFIG_LOOP_AUTO, &scheduler.node.loop, &fault), 0);
	ck_assert_int_eq(workers_new(scheduler.node.loop, &scheduler.node.workers, &fault), 0);
	ck_assert_int_eq(tokens_new(&scheduler, &service.tokens, &fault), 0);
}

static void tear_down(void)
{
	json_decref(TAKE(last.result));
	tokens_free(service.tokens);
	workers_free(scheduler.node.workers);
	loop_free(scheduler.node.loop);
	volume_close(scheduler.node.volume);
}

START_TEST(a_token_makes_none_that_is_wider)
{
	struct principal admin =
		create(&owner, "{\"role\": \"admin\", \"context\": \"own\", \"expires_seconds\": 3600}");
	struct principal child = create(&admin, "{}");

	ck_assert_str_eq(child.context, "own");
	ck_assert_int_eq(child.expires_us, admin.expires_us);
	ck_assert_str_eq(json_string_value(json_object_get(last.result, "created_by")), admin.token);
	for (int seconds = 0; seconds <= 7200; seconds += 7200)
		ck_assert_int_eq(call(&admin, "token.create", json_pack("{s:i}", "expires_seconds", seconds)),
				 ACCESS_FORBIDDEN);
}
END_TEST

START_TEST(a_bound_admin_knows_only_its_context_s_tokens)
{
	struct principal admin = create(&owner, "{\"role\": \"admin\", \"context\": \"own\"}");
	struct principal own = create(&owner, "{\"context\": \"own\"}");
	struct principal other = create(&owner, "{\"context\": \"other\"}"), unbound = create(&owner, "{}");

	ck_assert_int_eq(call(&admin, "token.list", NULL), 0);
	ck_assert_uint_eq(json_array_size(last.result), 2);
	ck_assert_int_eq(token_revoke(&admin, &other), -ENOENT);
	ck_assert_int_eq(token_revoke(&admin, &unbound), -ENOENT);
	ck_assert_int_eq(token_revoke(&admin, &own), 0);
	ck_assert_int_eq(call(&owner, "token.list", NULL), 0);
	ck_assert_uint_eq(json_array_size(last.result), 3);
}
END_TEST

START_TEST(a_watch_hears_of_revocation_and_of_expiry)
{
	struct principal principal = create(&owner, _i ? "{\"expires_seconds\": 3}" : "{}");
	struct token_watch watch;

	if (!_i)
		ck_assert_int_eq(token_revoke(&owner, &principal), 0);
	token_watch_start(&watch, &service, &principal, on_end, NULL);
	ck_assert(!last.is_done);
	ck_assert_int_eq(await(), ACCESS_UNKNOWN);
	ck_assert(!_i || clock_wall_us() >= principal.expires_us);
	token_watch_stop(&watch);
}
END_TEST

START_TEST(an_approval_names_the_token)
{
	struct caller caller = { .principal =
					 create(&owner, "{\"role\": \"admin\", \"name\": \"on-call\"}") };
	AUTO(json_decref) json_t *approval = NULL;
	struct fault fault;
	char expected[64];

	snprintf(expected, sizeof(expected), "token %s (on-call)", caller.principal.token);
	ck_assert_int_eq(approval_new(&scheduler.node, &caller, true, NULL, &approval, &fault), 0);
	approval_sign(approval);
	ck_assert_str_eq(json_string_value(json_object_get(approval, "by")), expected);
	ck_assert(json_is_null(json_object_get(approval, "uid")));
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_checked_fixture(tests, set_up, tear_down);
	tcase_add_test(tests, a_token_makes_none_that_is_wider);
	tcase_add_test(tests, a_bound_admin_knows_only_its_context_s_tokens);
	tcase_add_loop_test(tests, a_watch_hears_of_revocation_and_of_expiry, 0, 2);
	tcase_add_test(tests, an_approval_names_the_token);
}
