#include "api/calls/tokens.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "fs/volume/token-table.h"

#define FRESH_US 1000000
#define READ_GAP_US 100000
#define WATCH_MS 500

/* Times are on the steady clock. A read shows whatever was stored before it began. */
struct part {
	struct scheduler *scheduler;
	int number;
	json_t *tokens;   /* NULL until a read has succeeded, and after one has failed */
	int64_t read_us;  /* when the read that gave them began */
	int64_t stale_us; /* when this node last changed the part */
	struct list checks;
	struct loop_timer timer;
	struct task task;
	bool is_reading, is_failing;

	/* The worker's, while is_reading. */
	int64_t began_us;
	char *text;
	json_t *changed;
	int status;
	struct fault fault;
};

struct tokens {
	struct part parts[TOKEN_PARTS];
};

static const char *record_text(const json_t *record, const char *key)
{
	const char *text = json_string_value(json_object_get(record, key));

	return text ? text : "";
}

/* A damaged record grants nothing. */
static bool record_read(const json_t *record, const char *id, struct principal *ret)
{
	const json_t *expires = json_object_get(record, "expires_us");
	const char *context = record_text(record, "context"), *name = record_text(record, "name");

	*ret = (struct principal){
		.role = role_from_name(record_text(record, "role")),
		.expires_us = json_integer_value(expires),
	};
	snprintf(ret->context, sizeof(ret->context), "%s", context);
	snprintf(ret->token, sizeof(ret->token), "%s", id);
	snprintf(ret->name, sizeof(ret->name), name[0] ? "token %s (%.64s)" : "token %s%s", id, name);
	return ret->role != ROLE_NONE && json_is_integer(expires) &&
	       (json_is_null(json_object_get(record, "context")) || !context_id_flaw(context));
}

static void check_refuse(struct token_check *check, const char *why)
{
	struct fault fault;

	fault_say(&fault, ACCESS_UNKNOWN, "%s", why);
	fault_remedy(&fault, "make one with: workfs token create");
	check->callback(check->data, NULL, &fault);
}

/* Answers, unless that takes a newer read. A watch's check has no hash. */
static bool check_answer(struct token_check *check, const struct part *part)
{
	const json_t *record = json_object_get(part->tokens, check->id);
	struct principal principal;

	if (!part->tokens || part->read_us <= part->stale_us ||
	    part->read_us < check->asked_us - (record ? FRESH_US : 0))
		return false;
	list_remove(&check->link);
	if ((check->hash[0] && !token_hash_matches(check->hash, record_text(record, "hash"))) ||
	    !record_read(record, check->id, &principal))
		check_refuse(check, "the token is unknown, or has expired or been revoked");
	else if (principal.expires_us != 0 && principal.expires_us <= clock_wall_us())
		check_refuse(check, "the token has expired");
	else
		check->callback(check->data, &principal, NULL);
	return true;
}

/* Whoever asks is still a stranger, so only the log has the cause. */
static void check_fail(struct token_check *check)
{
	struct fault fault;

	list_remove(&check->link);
	fault_say(&fault, -EAGAIN, "this node can't check tokens now");
	check->callback(check->data, NULL, &fault);
}

static void part_read(struct task *task)
{
	struct part *part = CONTAINER_OF(task, struct part, task);
	char *text = NULL;

	part->status = token_table_read(part->scheduler->node.volume, part->number, &text, &part->fault);
	if (part->status >= 0 && (!part->text || strcmp(text, part->text) != 0))
		part->status = token_table_parse(part->number, text, &part->changed, &part->fault);
	free(TAKE(part->text));
	if (part->status >= 0)
		part->text = TAKE(text);
	free(text);
}

/* A callback may start or stop any check. */
static void part_answer(struct part *part, bool fails)
{
	struct token_check *check;
	struct list round;

	list_init(&round);
	LIST_EACH (waiting, &part->checks, struct token_check, link) {
		list_remove(&waiting->link);
		list_append(&round, &waiting->link);
	}
	while ((check = LIST_FRONT(&round, struct token_check, link))) {
		list_remove(&check->link);
		if (fails)
			check_fail(check);
		else if (!check_answer(check, part))
			list_append(&part->checks, &check->link);
	}
}

static void part_schedule(struct part *part);

static void part_on_read(struct task *task)
{
	struct part *part = CONTAINER_OF(task, struct part, task);

	if (part->status < 0 && !part->is_failing)
		log_fault(&part->fault);
	part->is_failing = part->status < 0;
	part->is_reading = false;
	part->read_us = part->began_us;
	if (part->is_failing || part->changed) {
		json_decref(part->tokens);
		part->tokens = TAKE(part->changed);
	}
	part_answer(part, part->is_failing);
	part_schedule(part);
}

static void part_on_timer(void *data)
{
	struct part *part = data;

	if (part->scheduler->node.stopping) {
		part_answer(part, true);
		return;
	}
	part->is_reading = true;
	part->began_us = clock_steady_us();
	part->task = (struct task){ .work = part_read, .done = part_on_read };
	task_submit(part->scheduler->node.workers, NULL, &part->task);
}

static void part_schedule(struct part *part)
{
	int64_t wait_us;

	if (part->is_reading || loop_timer_is_running(&part->timer) || list_is_empty(&part->checks))
		return;
	wait_us = part->began_us + READ_GAP_US - clock_steady_us();
	loop_timer_start(&part->timer, part->scheduler->node.loop, wait_us > 0 ? wait_us / 1000 + 1 : 0,
			 part_on_timer, part);
}

static void check_start(struct token_check *check, struct tokens *tokens)
{
	struct part *part = &tokens->parts[token_table_part(check->id)];

	check->asked_us = clock_steady_us();
	if (check_answer(check, part))
		return;
	list_append(&part->checks, &check->link);
	part_schedule(part);
}

void token_check(struct token_check *check, struct service *service, const char *text,
		 void (*callback)(void *data, const struct principal *principal, const struct fault *fault),
		 void *data)
{
	int r;

	*check = (struct token_check){ .callback = callback, .data = data };
	if (!text || !text[0])
		check_refuse(check, "a bearer token is needed");
	else if ((r = token_text_read(text, check->id, check->hash)) == -EINVAL)
		check_refuse(check, "that is not a workfs token");
	else if (r < 0)
		check_fail(check);
	else
		check_start(check, service->tokens);
}

void token_check_stop(struct token_check *check)
{
	list_remove(&check->link);
}

static void watch_on_timer(void *data)
{
	struct token_watch *watch = data;

	check_start(&watch->check, watch->service->tokens);
}

static void watch_on_check(void *data, const struct principal *principal, const struct fault *fault)
{
	struct token_watch *watch = data;
	struct scheduler *scheduler = watch->service->scheduler;
	/* All watches fall due together, so that many idle requests wake the loop no more often than one. */
	int64_t delay_ms = WATCH_MS - clock_steady_us() / 1000 % WATCH_MS;

	(void)principal;
	/* A daemon that stops has last words for its callers. */
	if (!fault || (scheduler->node.stopping && fault->code != ACCESS_UNKNOWN))
		loop_timer_start(&watch->timer, scheduler->node.loop, delay_ms, watch_on_timer, watch);
	else
		watch->callback(watch->data, fault);
}

void token_watch_start(struct token_watch *watch, struct service *service, const struct principal *principal,
		       void (*callback)(void *data, const struct fault *fault), void *data)
{
	*watch = (struct token_watch){
		.service = service,
		.check = { .callback = watch_on_check, .data = watch },
		.callback = callback,
		.data = data,
	};
	if (!principal->token[0])
		return;
	memcpy(watch->check.id, principal->token, TOKEN_ID_SIZE);
	watch_on_check(watch, principal, NULL);
}

void token_watch_stop(struct token_watch *watch)
{
	token_check_stop(&watch->check);
	loop_timer_stop(&watch->timer);
}

int tokens_new(struct scheduler *scheduler, struct tokens **ret, struct fault *fault)
{
	struct tokens *tokens = calloc(1, sizeof(*tokens));

	if (!tokens)
		return fault_set(fault, -ENOMEM, "make the table of tokens");
	for (int i = 0; i < TOKEN_PARTS; i++) {
		tokens->parts[i].scheduler = scheduler;
		tokens->parts[i].number = i;
		list_init(&tokens->parts[i].checks);
	}
	*ret = tokens;
	return 0;
}

void tokens_free(struct tokens *tokens)
{
	for (int i = 0; i < TOKEN_PARTS; i++) {
		loop_timer_stop(&tokens->parts[i].timer);
		json_decref(tokens->parts[i].tokens);
		free(tokens->parts[i].text);
	}
	free(tokens);
}

void tokens_forget(struct tokens *tokens, const char *id)
{
	tokens->parts[token_table_part(id)].stale_us = clock_steady_us();
}
