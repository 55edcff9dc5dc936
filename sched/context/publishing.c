#include "sched/context/publishing.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/dir.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "base/path.h"
#include "sched/context/refusal.h"
#include "sched/context/unfinished-index.h"
#include "sched/core/helper-wait.h"
#include "worktree/helper.h"
#include "worktree/manifest.h"

/* The job's receipt waits for a publish, also while that waits for the volume. */
#define PUBLISH_WAIT_MIN_MS INT64_C(300000)
#define OWED_FILE "publish.owed"
#define INTENT_PREFIX OWED_FILE "."
#define LOCK_FILE "publish.lock"

/* Returns its number, which is an offset that every storage can lock. */
static off_t intent_make_name(char name[PUBLISH_INTENT_NAME_SIZE])
{
	uint64_t number = (uint64_t)clock_wall_us();

	getrandom(&number, sizeof(number), 0);
	number >>= 2;
	snprintf(name, PUBLISH_INTENT_NAME_SIZE, INTENT_PREFIX "%" PRIu64, number);
	return (off_t)number;
}

static bool intent_is_held(const struct context *context, const char *name)
{
	AUTO(close) int fd = open_beneath(context->state_fd, LOCK_FILE, O_RDWR, 0);
	struct flock lock = {
		.l_type = F_WRLCK,
		.l_start = strtoll(name + strlen(INTENT_PREFIX), NULL, 10),
		.l_len = 1,
	};

	return fd >= 0 && fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

/* The names of the files that call for a publish. On NFS a listing is fresh, and a lookup is not. */
static json_t *debts_list(const struct context *context)
{
	AUTO(closedir) DIR *dir = dir_open(context->state_fd);
	json_t *names = json_object();

	for (struct dirent *entry; dir && dir_next(dir, &entry) > 0;) {
		const char *name = entry->d_name;

		if (strcmp(name, OWED_FILE) == 0 ||
		    (strncmp(name, INTENT_PREFIX, strlen(INTENT_PREFIX)) == 0 &&
		     !intent_is_held(context, name)))
			json_object_set_new(names, name, json_true());
	}
	return names;
}

/* The file of a failure gets a name of its own, so that a later failure's is not removed in its place. */
static json_t *debts_take(const struct context *context)
{
	json_t *names = debts_list(context);
	char name[PUBLISH_INTENT_NAME_SIZE];

	if (json_object_del(names, OWED_FILE) == 0) {
		intent_make_name(name);
		renameat(context->state_fd, OWED_FILE, context->state_fd, name);
		json_object_set_new(names, name, json_true());
	}
	return names;
}

/* After a failure one file is enough, and renaming one needs no room on the volume. */
static void debts_settle(const struct context *context, json_t *names, bool failed)
{
	const char *name;
	json_t *unused;

	json_object_foreach (names, name, unused) {
		if (failed)
			renameat(context->state_fd, name, context->state_fd, OWED_FILE);
		else
			unlinkat(context->state_fd, name, 0);
	}
	if (failed)
		mknodat(context->state_fd, OWED_FILE, S_IFREG | 0600, 0);
}

bool publishing_is_owed(const struct context *context)
{
	AUTO(json_decref) json_t *names = debts_list(context);

	return json_object_size(names) > 0;
}

bool publishing_is_abandoned(const struct context *context)
{
	AUTO(json_decref) json_t *names = debts_list(context);

	json_object_del(names, OWED_FILE);
	return json_object_size(names) > 0;
}

void publishing_abandon(const struct context *context)
{
	char name[PUBLISH_INTENT_NAME_SIZE];

	intent_make_name(name);
	mknodat(context->state_fd, name, S_IFREG | 0600, 0);
}

/* The lock comes first, so that nobody finds a live intent without it. */
void publishing_begin(const struct node *node, const struct context *context, struct publish_intent *intent)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = intent_make_name(intent->name), .l_len = 1 };

	unfinished_index_add_for(node, context->id, intent->name);
	intent->lock_fd = open_beneath(context->state_fd, LOCK_FILE, O_RDWR | O_CREAT, 0600);
	if (intent->lock_fd >= 0)
		fcntl(intent->lock_fd, F_OFD_SETLK, &lock);
	mknodat(context->state_fd, intent->name, S_IFREG | 0600, 0);
}

void publishing_end(const struct node *node, const struct context *context, struct publish_intent *intent,
		    const json_t *accounts)
{
	if (!intent->name[0])
		return;
	if (publishing_failure(accounts))
		renameat(context->state_fd, intent->name, context->state_fd, OWED_FILE);
	else
		unlinkat(context->state_fd, intent->name, 0);
	fd_close(&intent->lock_fd);
	unfinished_index_remove_for(node, context->id, intent->name);
	intent->name[0] = 0;
}

static bool entry_is_ready(const json_t *entry)
{
	const char *state = json_string_value(json_object_get(entry, "state"));

	return state && strcmp(state, "ready") == 0;
}

bool publishing_is_unsettled(const json_t *manifest)
{
	const json_t *entry;
	const char *name;

	json_object_foreach (json_object_get(manifest, "worktrees"), name, entry) {
		if (!entry_is_ready(entry))
			return true;
	}
	return false;
}

struct timed_wait {
	struct helper_wait wait;
	int64_t started_us, wait_ms;
};

static int timed_wait_check(void *data, const struct stall *stall, struct fault *fault)
{
	struct timed_wait *timed = data;

	if ((clock_steady_us() - timed->started_us) / 1000 > timed->wait_ms) {
		fault_say(fault, -ETIME, "git took more than %g s", (double)timed->wait_ms / 1000);
		return fault_remedy(fault, "raise max_timeout_seconds in workfs.json");
	}
	return helper_wait_check(&timed->wait, stall, fault);
}

static int helper_send(const struct node *node, const char *op, json_t *request, json_t **ret,
		       struct fault *fault)
{
	struct timed_wait timed = { { .node = node, .program = GIT_PROGRAM, .can_be_put_off = true },
				    clock_steady_us(),
				    MAX(PUBLISH_WAIT_MIN_MS, node->config->max_timeout_ms) };
	struct git_observer observer = { .check = timed_wait_check, .data = &timed };

	if (task_current() && task_current()->is_passing)
		return fault_say(fault, -ETIMEDOUT, GIT_PROGRAM " was busy with other work on this context");
	if (json_object_set_new(request, "op", json_string(op)) < 0)
		return fault_set(fault, -ENOMEM, "call the git helper");
	return git_helper_call(node->git, request, &observer, ret, fault);
}

static int helper_call(const struct node *node, const char *op, const char *context, const char *name,
		       json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *request = git_request_new(node, context, name);

	return helper_send(node, op, request, ret, fault);
}

int publishing_call(const struct node *node, const char *op, const char *context, struct fault *fault)
{
	AUTO(json_decref) json_t *result = NULL;

	return helper_call(node, op, context, NULL, &result, fault);
}

int publishing_take_in(const struct node *node, const char *context, const char *name, struct fault *fault)
{
	AUTO(json_decref) json_t *result = NULL;

	if (helper_call(node, "worktree.take_in", context, name, &result, fault) < 0)
		return fault_wrap(fault, "take in the commits made in worktree \"%s\" of context \"%s\"",
				  name, context);
	return 0;
}

int publishing_shield(const struct node *node, const char *context, const char *name, json_t *rules,
		      struct fault *fault)
{
	AUTO(json_decref) json_t *request = git_request_new(node, context, name), *result = NULL;

	json_object_set(request, "rules", rules);
	if (helper_send(node, "worktree.shield", request, &result, fault) < 0)
		return fault_wrap(fault,
				  "have git pass over unreadable files in worktree \"%s\" of context \"%s\"",
				  name, context);
	return 0;
}

int publishing_prune(const struct node *node, const char *context, json_t *kept, struct fault *fault)
{
	AUTO(json_decref) json_t *result = NULL;
	const char *path;
	json_t *what;

	if (helper_call(node, "worktree.prune", context, NULL, &result, fault) < 0)
		return fault->code;
	json_object_foreach (result, path, what) {
		log_line("context \"%s\": %s %s", context, path, json_string_value(what));
		json_object_set(kept, path, what);
	}
	return 0;
}

int publishing_keep(const struct node *node, const char *context, const json_t *accounts, json_t *kept,
		    struct fault *fault)
{
	AUTO(json_decref) json_t *result = NULL;

	if (helper_call(node, "worktree.keep", context, NULL, &result, fault) < 0)
		return fault->code;
	for (size_t i = 0; i < json_array_size(accounts); i++)
		json_object_update(kept, json_object_get(json_array_get(accounts, i), "displaced"));
	json_object_update(kept, result);
	return 0;
}

static bool publish_is_hurried(const struct node *node)
{
	return node->stopping || (task_current() && task_current()->hurried_us);
}

/* *fault is that of the worktree before. */
static json_t *worktree_publish_one(const struct node *node, const struct context *context, const char *name,
				    const struct publish_cause *cause, struct fault *fault)
{
	AUTO(json_decref) json_t *request = git_request_new(node, context->id, name);
	json_t *account = NULL;

	if (cause->memory_bytes > 0)
		git_request_limit(request, cause->memory_bytes, cause->timeout_ms);
	if (cause->touched && !json_object_get(cause->touched, name))
		account = refusal_recall(context, name, request);
	if (account)
		return account;
	/* Whoever could not wait for one worktree can't wait for each. */
	if ((fault->code == -ETIMEDOUT && publish_is_hurried(node)) ||
	    helper_send(node, "worktree.publish", request, &account, fault) < 0) {
		log_line("publish worktree \"%s\" of context \"%s\": %s", name, context->id,
			 FAULT_MESSAGE(fault));
		account = json_pack("{s:s, s:i, s:o, s:o*}", "worktree", name, "errno", -fault->code, "error",
				    jsonx_string(FAULT_MESSAGE(fault)), "over_limit",
				    fault->code == -ETIME || fault->code == -ENOMEM || fault->code == -E2BIG
					    ? json_true()
					    : NULL);
	}
	if (json_object_get(account, "over_limit"))
		refusal_note(context, name, request, account);
	return account;
}

/* What is owed may be in a worktree that came after the caller had read the manifest. */
json_t *publishing_run_for(const struct node *node, const struct context *context, const json_t *manifest,
			   const struct publish_cause *cause)
{
	AUTO(json_decref) json_t *debts = NULL;
	AUTO(json_decref) json_t *newest = NULL;
	json_t *accounts = json_array(), *entry;
	struct fault fault = { 0 }, unread;
	bool takes_all = !cause->touched || cause->is_owed, is_blind;
	const char *name;

	if (!takes_all && json_object_size(json_object_get(manifest, "worktrees")) == 0)
		return accounts;
	debts = debts_take(context);
	takes_all |= json_object_size(debts) > 0;
	is_blind = json_object_size(debts) > 0 && manifest_read(context, &newest, &unread) < 0;
	json_object_foreach (json_object_get(newest ?: manifest, "worktrees"), name, entry) {
		if (entry_is_ready(entry) && (takes_all || json_object_get(cause->touched, name)))
			json_array_append_new(accounts,
					      worktree_publish_one(node, context, name, cause, &fault));
	}
	debts_settle(context, debts, is_blind || publishing_failure(accounts));
	return accounts;
}

json_t *publishing_run(const struct node *node, const struct context *context, const json_t *manifest,
		       const json_t *only)
{
	return publishing_run_for(node, context, manifest, &(struct publish_cause){ .touched = only });
}

const json_t *publishing_failure(const json_t *accounts)
{
	for (size_t i = 0; i < json_array_size(accounts); i++) {
		const json_t *code = json_object_get(json_array_get(accounts, i), "errno");

		if ((code && json_integer_value(code) != ENOENT) ||
		    json_object_get(json_array_get(accounts, i), "stranded"))
			return json_array_get(accounts, i);
	}
	return NULL;
}

bool publishing_repaired(const json_t *accounts)
{
	for (size_t i = 0; i < json_array_size(accounts); i++) {
		if (json_is_true(json_object_get(json_array_get(accounts, i), "repaired")))
			return true;
	}
	return false;
}
