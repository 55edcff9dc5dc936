/*
 * Holds back the body of a push or an LFS batch under a git limit, and judges it before the server gets a
 * byte. Git puts the commands and commits first, so the start of a large push is enough, and the rest
 * streams.
 */
#include <stdio.h>
#include <string.h>

#define ZLIB_CONST
#include <zlib.h>

#include "sched/proxy/forward.h"
#include "sched/proxy/push-wire.h"

#define HELD_MAX ((size_t)32 << 20)
#define BATCH_MAX ((size_t)1 << 20)
#define FETCHES_MAX 64
#define RULE_FORCED "forced push"
#define RULE_UNPROVEN "unproven push"

struct git_hold {
	struct buffer body; /* never compressed: the server gets the bytes that were judged */
	z_stream gzip;
	bool is_gzip, is_gzip_ended, has_turn, is_judged;
	unsigned fetches;
};

static enum MHD_Result note_coding(void *data, enum MHD_ValueKind kind, const char *name, const char *value)
{
	struct forward *forward = data;
	struct git_hold *hold = forward->hold;

	(void)kind;
	if (strcasecmp(name, "Content-Encoding") != 0 || !strcasecmp(value, "identity"))
		return MHD_YES;
	if (hold->is_gzip || (strcasecmp(value, "gzip") != 0 && strcasecmp(value, "x-gzip") != 0))
		route_refuse(&forward->route, 415, "a limited remote takes no content coding but gzip");
	else if (inflateInit2(&hold->gzip, MAX_WBITS + 16) != Z_OK)
		route_fail(&forward->route, 502, "the proxy ran out of memory");
	else
		hold->is_gzip = true;
	forward->body_size = -1;
	return MHD_YES;
}

int forward_git_start(struct forward *forward)
{
	if (forward->route.git != GIT_PUSH && forward->route.git != GIT_LFS_BATCH)
		return 0;
	forward->hold = calloc(1, sizeof(*forward->hold));
	if (!forward->hold)
		return route_fail(&forward->route, 502, "the proxy ran out of memory");
	MHD_get_connection_values(forward->connection, MHD_HEADER_KIND, note_coding, forward);
	return forward->route.verdict ? -EACCES : 0;
}

static void hold_let_go(struct forward *forward)
{
	buffer_clear(&forward->hold->body);
	if (forward->hold->has_turn)
		sem_post(&forward->route.proxy->git_turns);
	forward->hold->has_turn = false;
}

void forward_git_free(struct forward *forward)
{
	if (!forward->hold)
		return;
	hold_let_go(forward);
	if (forward->hold->is_gzip)
		inflateEnd(&forward->hold->gzip);
	free(TAKE(forward->hold));
}

/* Asks the server for the commits that the pack left out. Returns whether its whole answer was read. */
static bool fetch_commits(struct forward *forward, const struct buffer *request, struct commits *commits)
{
	const struct route *route = &forward->route;
	int job_fd =
		MHD_get_connection_info(forward->connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
	struct upstream_link link = { .wake_fd = -1 };
	AUTO(free) char *target = NULL;
	struct forward *own = NULL;
	bool is_whole = false;

	if (asprintf(&target, "%.*s/git-upload-pack", (int)(strrchr(route->target, '/') - route->target),
		     route->target) < 0)
		target = NULL;
	if (target && upstream_link_open(&link, route->proxy, job_fd) == 0)
		own = forward_new(route->proxy, forward->connection, target);
	if (own) {
		forward_fetch(own, route, &link, request, HELD_MAX);
		is_whole = push_read_fetched(buffer_front(&own->reply), buffer_size(&own->reply), commits);
		forward_free(own);
	}
	upstream_link_close(&link);
	return is_whole;
}

static int refuse_update(struct route *route, const char *rule, const char *text)
{
	snprintf(route->rule, sizeof(route->rule), "%s", rule);
	return route_refuse(route, 403, "%s", text);
}

static int check_name(struct route *route, const struct push_update *update)
{
	if (route_check_push(route, update->ref) < 0)
		return -EACCES;
	if (!update->new_id)
		return refuse_update(route, RULE_FORCED, "a limited remote allows no deletion");
	if (update->old_id && !strncmp(update->ref, "refs/tags/", strlen("refs/tags/")))
		return refuse_update(route, RULE_FORCED, "a limited remote lets no tag move: use a new name");
	return 0;
}

static int check_descent(struct forward *forward, const struct push *push, const struct push_update *update,
			 struct commits *commits)
{
	AUTO(buffer_clear) struct buffer request = { 0 };
	struct commits_edge edge;
	bool is_known = true;

	if (!update->old_id || commits_lead_to(commits, update->new_id, update->old_id, &edge))
		return 0;
	if (edge.count > 0) {
		is_known = forward->hold->fetches++ < FETCHES_MAX &&
			   push_write_fetch(push, &edge, update->old_id, &request) == 0 &&
			   fetch_commits(forward, &request, commits);
		if (commits_lead_to(commits, update->new_id, update->old_id, &edge))
			return 0;
	}
	if (is_known && !commits->is_partial)
		return refuse_update(&forward->route, RULE_FORCED,
				     "not a fast-forward, and a limited remote allows no force: merge the "
				     "remote's commits, or push to a new branch");
	return refuse_update(&forward->route, RULE_UNPROVEN,
			     "can't tell whether this is a fast-forward: push fewer commits and refs at a "
			     "time, with --no-thin, or push to a new branch");
}

/* The receipt gets the first refusal, and git gets each ref's own. */
static void judge_push(struct forward *forward)
{
	AUTO(commits_clear) struct commits commits = { 0 };
	AUTO(push_clear) struct push push = { 0 };
	struct route *route = &forward->route, first;
	const struct buffer *body = &forward->hold->body;
	const char *flaw = push_parse(&push, buffer_front(body), buffer_size(body));
	const struct push_update *refused = NULL;

	if (flaw) {
		route_refuse(route, 400, "the push can't be checked: %s", flaw);
		return;
	}
	for (size_t i = 0; i < push.count; i++) {
		if (check_name(route, &push.updates[i]) == 0)
			continue;
		push.updates[i].refusal = strdup(route->reason);
		if (!refused)
			first = *route;
		refused = refused ?: &push.updates[i];
	}
	if (!refused && push.count > 0)
		push_read_commits(&push, &commits);
	for (size_t i = 0; i < push.count && !refused; i++) {
		if (check_descent(forward, &push, &push.updates[i], &commits) == 0)
			continue;
		push.updates[i].refusal = strdup(route->reason);
		first = *route;
		refused = &push.updates[i];
	}
	if (!refused)
		return;
	*route = first;
	route_note(route, "push to %.200s: %s", refused->ref, first.reason);
	if (push.wants_report && push_write_report(&push, &forward->reply) == 0)
		route->status = MHD_HTTP_OK;
}

/* Some servers take a key in any case, so a body with one that we don't know counts as an upload. */
static void judge_batch(struct forward *forward)
{
	const struct buffer *body = &forward->hold->body;
	AUTO(json_decref) json_t *batch = NULL;
	const char *operation = "";
	json_t *other;

	if (buffer_size(body) <= BATCH_MAX)
		batch = json_loadb(buffer_front(body), buffer_size(body), JSON_REJECT_DUPLICATES, NULL);
	if (json_unpack(batch, "{s:s, s?o, s?o, s?o, s?o !}", "operation", &operation, "objects", &other,
			"transfers", &other, "ref", &other, "hash_algo", &other) < 0 ||
	    strcmp(operation, "download") != 0)
		route_check_push(&forward->route, "");
}

static void hold_judge(struct forward *forward)
{
	struct git_hold *hold = forward->hold;

	hold->is_judged = true;
	if (forward->route.git == GIT_PUSH)
		judge_push(forward);
	else
		judge_batch(forward);
	if (buffer_size(&hold->body) > 0)
		forward_pass(forward, buffer_front(&hold->body), buffer_size(&hold->body));
	hold_let_go(forward);
}

static void hold_take(struct forward *forward, const char *data, size_t size)
{
	struct git_hold *hold = forward->hold;

	if (hold->is_judged) {
		forward_pass(forward, data, size);
		return;
	}
	/* Whoever has a turn gives it up when the proxy ends. */
	while (!hold->has_turn)
		hold->has_turn = sem_wait(&forward->route.proxy->git_turns) == 0;
	if (buffer_append(&hold->body, data, size) < 0)
		route_fail(&forward->route, 502, "the proxy ran out of memory");
	else if (buffer_size(&hold->body) >= HELD_MAX)
		hold_judge(forward);
}

void forward_git_send(struct forward *forward, const char *data, size_t size)
{
	struct git_hold *hold = forward->hold;
	z_stream *gzip = &hold->gzip;
	char plain[16384];

	if (!hold->is_gzip) {
		hold_take(forward, data, size);
		return;
	}
	gzip->next_in = (const unsigned char *)data;
	gzip->avail_in = size;
	do {
		int r;

		gzip->next_out = (unsigned char *)plain;
		gzip->avail_out = sizeof(plain);
		r = inflate(gzip, Z_NO_FLUSH);
		hold->is_gzip_ended = r == Z_STREAM_END;
		if (hold->is_gzip_ended ? gzip->avail_in > 0 : r != Z_OK && r != Z_BUF_ERROR)
			route_refuse(&forward->route, 400, "the request's gzip data is damaged");
		else if (gzip->avail_out < sizeof(plain))
			hold_take(forward, plain, sizeof(plain) - gzip->avail_out);
	} while (!forward->route.verdict && !hold->is_gzip_ended && gzip->avail_out == 0);
}

void forward_git_end(struct forward *forward)
{
	if (forward->hold->is_gzip && !forward->hold->is_gzip_ended)
		route_refuse(&forward->route, 400, "the request's gzip data is cut off");
	else if (!forward->hold->is_judged)
		hold_judge(forward);
}
