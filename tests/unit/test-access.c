#include <stdio.h>
#include <string.h>

#include "api/calls/access.h"
#include "api/calls/operations.h"
#include "api/calls/token-text.h"
#include "base/jsonx.h"
#include "sched/ops/scheduler.h"
#include "tests/unit/unit.h"

#define OWN "{\"context\": \"own\"}"
#define OTHER "{\"context\": \"other\"}"
#define JOB(context) "{\"context\": \"" context "\", \"job\": \"1\"}"
#define WORKTREE(context) "{\"context\": \"" context "\", \"name\": \"a\"}"

/* The scheduler is blank, so an operation that got past its refusal would crash. */
static const struct {
	enum role role;
	const char *bound, *operation, *params;
} refusals[] = {
	{ ROLE_NONE, "", "context.list", "{}" },
	{ ROLE_NONE, "", "metrics.read", "{}" },
	{ ROLE_VIEWER, "", "job.run", OWN },
	{ ROLE_VIEWER, "", "job.cancel", JOB("own") },
	{ ROLE_VIEWER, "", "context.create", OWN },
	{ ROLE_VIEWER, "", "worktree.sync", WORKTREE("own") },
	{ ROLE_AGENT, "", "job.approve", JOB("own") },
	{ ROLE_AGENT, "", "job.reject", JOB("own") },
	{ ROLE_AGENT, "", "job.approve_stateless", "{\"script\": \"true\"}" },
	{ ROLE_AGENT, "", "context.create", "{\"context\": \"own\", \"quota_bytes\": 0}" },
	{ ROLE_AGENT, "", "context.create", "{\"context\": \"own\", \"quota_inodes\": 0}" },
	{ ROLE_AGENT, "", "context.create", "{\"context\": \"own\", \"ttl_days\": 0}" },
	{ ROLE_AGENT, "", "context.set", OWN },
	{ ROLE_AGENT, "", "context.delete", OWN },
	{ ROLE_AGENT, "", "context.recover", OWN },
	{ ROLE_AGENT, "", "worktree.add", WORKTREE("own") },
	{ ROLE_AGENT, "", "worktree.remove", WORKTREE("own") },
	{ ROLE_AGENT, "", "repo.fetch", "{\"name\": \"a\"}" },
	{ ROLE_AGENT, "", "repo.remove", "{\"name\": \"a\"}" },
	{ ROLE_AGENT, "", "grant.add", "{\"context\": \"own\", \"endpoints\": [\"a.test\"]}" },
	{ ROLE_AGENT, "", "grant.list", OWN },
	{ ROLE_AGENT, "", "grant.revoke", "{\"context\": \"own\", \"grant\": \"a\"}" },
	{ ROLE_ADMIN, "own", "grant.add", "{\"context\": \"own\", \"endpoints\": [\"a.test\"]}" },
	{ ROLE_ADMIN, "own", "grant.list", OTHER },
	{ ROLE_ADMIN, "own", "grant.list", "{\"context\": \"\"}" },
	{ ROLE_ADMIN, "own", "grant.revoke", "{\"context\": \"other\", \"grant\": \"a\"}" },
	{ ROLE_AGENT, "", "token.create", "{}" },
	{ ROLE_AGENT, "", "token.list", "{}" },
	{ ROLE_AGENT, "", "token.revoke", "{\"token\": \"0123456789abcdef\"}" },
	{ ROLE_AGENT, "", "volume.gc", "{}" },
	{ ROLE_AGENT, "", "daemon.status", "{}" },
	{ ROLE_AGENT, "", "daemon.stop", "{}" },
	{ ROLE_ADMIN, "", "mount.add", "{\"context\": \"own\", \"path\": \"/a\"}" },
	{ ROLE_ADMIN, "", "mount.remove", "{\"path\": \"/a\"}" },
	{ ROLE_ADMIN, "", "repo.add", "{\"name\": \"a\", \"source\": \"/a\"}" },
	{ ROLE_ADMIN, "own", "job.run", OTHER },
	{ ROLE_ADMIN, "own", "job.show", JOB("other") },
	{ ROLE_ADMIN, "own", "job.show", JOB("ow") },
	{ ROLE_ADMIN, "own", "job.show", JOB("own2") },
	{ ROLE_ADMIN, "own", "job.show", JOB("own/../other") },
	{ ROLE_ADMIN, "own", "job.approve", JOB("other") },
	{ ROLE_ADMIN, "own", "context.delete", OTHER },
	{ ROLE_ADMIN, "own", "policy.check", "{\"context\": \"other\", \"script\": \"true\"}" },
	{ ROLE_ADMIN, "own", "token.create", OTHER },
	{ ROLE_ADMIN, "own", "token.list", OTHER },
	{ ROLE_ADMIN, "own", "repo.list", "{}" },
	{ ROLE_ADMIN, "own", "repo.remove", "{\"name\": \"a\"}" },
	{ ROLE_ADMIN, "own", "volume.gc", "{}" },
	{ ROLE_ADMIN, "own", "daemon.status", "{}" },
	{ ROLE_ADMIN, "own", "daemon.stop", "{}" },
};

static int outcome;

static void note_finish(struct caller *caller, const json_t *result, const struct fault *fault)
{
	(void)caller;
	(void)result;
	outcome = fault ? fault->code : 0;
}

START_TEST(refuses)
{
	static const struct caller_methods methods = { .finish = note_finish };
	static struct volume volume;
	static struct scheduler scheduler = { .node.volume = &volume };
	struct service service = { .scheduler = &scheduler };
	AUTO(json_decref) json_t *params = json_loads(refusals[_i].params, 0, NULL);
	struct caller caller = { .methods = &methods, .principal.role = refusals[_i].role };

	ck_assert_ptr_nonnull(params);
	snprintf(caller.principal.context, sizeof(caller.principal.context), "%s", refusals[_i].bound);
	outcome = 0;
	operation_dispatch(&service, refusals[_i].operation, params, &caller);
	ck_assert_msg(outcome == ACCESS_FORBIDDEN, "%s gave %d", refusals[_i].operation, outcome);
}
END_TEST

START_TEST(a_changed_or_shortened_token_never_matches)
{
	char text[TOKEN_TEXT_SIZE] = "wfs_0123456789abcdef_"
				     "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff";
	char id[TOKEN_ID_SIZE], stored[TOKEN_HASH_SIZE], hash[TOKEN_HASH_SIZE];

	ck_assert_int_eq(token_text_read(text, id, stored), 0);
	ck_assert_str_eq(id, "0123456789abcdef");
	for (size_t at = 0; at < TOKEN_TEXT_SIZE - 1; at++) {
		char original = text[at];

		for (int byte = 0; byte < 256; byte++) {
			text[at] = (char)byte;
			ck_assert((token_text_read(text, id, hash) == 0 &&
				   token_hash_matches(hash, stored)) == (text[at] == original));
		}
		text[at] = original;
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, refuses, 0, COUNT_OF(refusals));
	tcase_add_test(tests, a_changed_or_shortened_token_never_matches);
}
