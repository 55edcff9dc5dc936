#include "sched/helpers/shared-view.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "sched/helpers/view-binds.h"
#include "sched/helpers/view-linger.h"
#include "sched/helpers/view-routes.h"
#include "sched/sandbox/cgroup-quota.h"
#include "sched/sandbox/remedy.h"
#include "worktree/layout.h"
#include "worktree/manifest.h"

/* A server that can't even answer an abort is of no use to its other users. */
#define ANSWER_WAIT_MS 3000

int view_key_read(const struct context *context, struct view_key *ret, struct fault *fault)
{
	const int flags = AT_EMPTY_PATH | AT_STATX_DONT_SYNC;
	struct statx folder, state;

	if (statx(context->fd, "", flags, STATX_INO, &folder) < 0 ||
	    statx(context->state_fd, "", flags, STATX_INO, &state) < 0)
		return fault_set(fault, -errno, "examine context \"%s\"", context->id);
	*ret = (struct view_key){ .folder_ino = folder.stx_ino, .state_ino = state.stx_ino };
	snprintf(ret->context, sizeof(ret->context), "%s", context->id);
	return 0;
}

struct view_user *shared_view_user(const struct shared_view *view, int kinds)
{
	LIST_EACH (user, &view->users, struct view_user, link) {
		if (user->methods->kind & kinds)
			return user;
	}
	return NULL;
}

/* Ending */

static void user_remove(struct view_user *user)
{
	list_remove(&user->link);
	list_remove(&user->request.link);
	user->view = NULL;
}

/* Nothing leads to it afterwards. waiter, which may be NULL, hears when the server is gone. */
static void view_stop(struct shared_view *view, struct view_user *waiter)
{
	bool waits = waiter && waiter->methods->ending;

	list_remove(&view->of_node);
	loop_watch_stop(&view->keeper_watch);
	loop_timer_stop(&view->linger_timer);
	loop_timer_stop(&view->answer_timer);
	/* The keeper still has the mount, so this close asks the server nothing. */
	fd_close(&view->root_fd);
	view->node->last_busy_us = clock_steady_us();
	if (view->outlives_daemon)
		view_link_leave_running(TAKE(view->link));
	else
		view_link_end(TAKE(view->link), waits ? waiter->methods->ending(waiter) : NULL,
			      waits ? waiter->methods->ended : NULL, waiter);
}

static void view_free(struct shared_view *view)
{
	json_decref(view->manifest);
	json_decref(view->routes);
	json_decref(view->rules);
	free(view->volume_path);
	free(view->shown_at);
	free(view);
}

/* Moves users to a list of their own, so that the view may end while they are being told. */
static void users_take(struct shared_view *view, int kinds, struct list *taken)
{
	list_init(taken);
	LIST_EACH (user, &view->users, struct view_user, link) {
		if (user->methods->kind & kinds) {
			user_remove(user);
			list_append(taken, &user->link);
		}
	}
}

static void users_tell(struct list *taken, const struct fault *cause, bool may_retry)
{
	struct fault kept = *cause;

	for (struct view_user *user; (user = LIST_FRONT(taken, struct view_user, link));) {
		list_remove(&user->link);
		user->methods->lost(user, &kept, may_retry);
	}
}

static void view_on_lost(void *data, const struct fault *fault)
{
	struct shared_view *view = data;
	bool was_ready = view->is_ready;
	struct list contexts, others;

	view->outlives_daemon = false;
	view_stop(view, shared_view_user(view, VIEW_CONTEXT));
	/* The active context hears first, so that a job that tries again gets a new view. */
	users_take(view, VIEW_CONTEXT, &contexts);
	users_take(view, ~0, &others);
	view_free(view);
	users_tell(&contexts, fault, was_ready);
	users_tell(&others, fault, was_ready);
}

void shared_view_kill(struct shared_view *view, const struct fault *cause)
{
	view_link_abort(view->link);
	view_on_lost(view, cause);
}

static void view_end_if_unused(struct shared_view *view, struct view_user *last)
{
	struct fault spent;

	if (shared_view_user(view, ~VIEW_CONTEXT) || loop_timer_is_running(&view->linger_timer))
		return;
	if (list_is_empty(&view->users)) {
		view_stop(view, last);
		view_free(view);
	} else if (view->was_shared && !view->outlives_daemon) {
		fault_say(&spent, -ESTALE, "the view has been unmounted");
		view_on_lost(view, &spent);
	}
}

void shared_view_give_way(struct shared_view *view)
{
	loop_timer_stop(&view->linger_timer);
	view_end_if_unused(view, NULL);
}

void shared_view_leave(struct view_user *user)
{
	struct shared_view *view = user->view;

	/* It may be waiting to be told of a loss. */
	user_remove(user);
	if (!view)
		return;
	if (user->methods->kind == VIEW_FILE_CALL && !view->node->stopping)
		view_linger_start(view);
	else if (user->methods->kind == VIEW_MOUNT)
		loop_timer_stop(&view->linger_timer);
	view_end_if_unused(view, user);
}

static void view_on_silence(void *data)
{
	struct fault fault;

	fault_say(&fault, -ETIMEDOUT, "the view server did not answer, and was killed");
	shared_view_kill(data, &fault);
}

static void user_abort(struct view_user *user)
{
	struct shared_view *view = user->view;

	view_link_post(view->link, json_pack("{s:s, s:I}", "op", "abort", "job", (json_int_t)user->job), -1);
	if (!loop_timer_is_running(&view->answer_timer))
		loop_timer_start(&view->answer_timer, view->node->loop, ANSWER_WAIT_MS, view_on_silence,
				 view);
}

/* A mount that is kept for the next daemon has left, but still needs the server. */
static bool view_serves_others(const struct shared_view *view, int kinds, const struct view_user *user)
{
	LIST_EACH (other, &view->users, struct view_user, link) {
		if (other != user && (other->methods->kind & kinds))
			return true;
	}
	return view->outlives_daemon;
}

void shared_view_give_up(struct view_user *user, const struct fault *cause)
{
	if (!view_serves_others(user->view, ~VIEW_CONTEXT, user)) {
		shared_view_kill(user->view, cause);
		return;
	}
	user_abort(user);
	user_remove(user);
	user->methods->lost(user, cause, false);
}

void shared_view_fence(struct shared_view *view, const struct fault *cause)
{
	struct list taken;

	if (!view_serves_others(view, VIEW_FILE_CALL | VIEW_MOUNT, NULL)) {
		shared_view_kill(view, cause);
		return;
	}
	LIST_EACH (user, &view->users, struct view_user, link) {
		if (user->methods->kind == VIEW_JOB)
			user_abort(user);
	}
	users_take(view, VIEW_CONTEXT | VIEW_JOB, &taken);
	users_tell(&taken, cause, false);
}

/* Serving */

static void users_tell_change(struct shared_view *view)
{
	LIST_EACH (user, &view->users, struct view_user, link) {
		if (user->methods->changed)
			user->methods->changed(user);
	}
}

static void view_on_settled(void *data)
{
	struct shared_view *view = data;

	loop_timer_stop(&view->answer_timer);
	users_tell_change(view);
}

static void view_on_unmounted(void *data, int64_t mount)
{
	LIST_EACH (user, &((struct shared_view *)data)->users, struct view_user, link) {
		if (user->methods->unmounted && user->job == mount) {
			user->methods->unmounted(user);
			return;
		}
	}
}

static json_t *routes_make(const struct shared_view *view)
{
	json_t *routes = view_routes_make(view->key.context, view->manifest, view->node->volume->path, true);

	return view->shown_at ? view_routes_share(routes, view->key.context, view->manifest, view->shown_at)
			      : routes;
}

/* New routes cost the kernel's caches, so equal ones are not sent. */
static void view_follow_routes(struct shared_view *view)
{
	AUTO(json_decref) json_t *routes = view->is_opening || view->is_ready ? routes_make(view) : NULL;

	if (!(view->is_opening || view->is_ready) || json_equal(routes, view->routes))
		return;
	json_decref(view->routes);
	view->routes = TAKE(routes);
	view_link_post(view->link, json_pack("{s:s, s:O}", "op", "routes", "routes", view->routes), -1);
}

static int64_t manifest_generation(const json_t *manifest)
{
	return json_integer_value(json_object_get(manifest, "generation"));
}

/* Users read the manifest at different times. One that was repaired may start counting anew. */
void shared_view_set_manifest(struct shared_view *view, json_t *manifest)
{
	if (json_equal(manifest, view->manifest) ||
	    (manifest_generation(manifest) < manifest_generation(view->manifest) &&
	     shared_view_user(view, ~VIEW_CONTEXT)))
		return;
	json_decref(view->manifest);
	view->manifest = json_incref(manifest);
	view_follow_routes(view);
}

static json_t *rules_make(const struct shared_view *view)
{
	return policy_file_rules(node_policy(view->node), view->node->volume->path, view->key.context,
				 manifest_former_ids(view->manifest));
}

void shared_view_show(struct shared_view *view, const char *path)
{
	AUTO(json_decref) json_t *rules = rules_make(view);

	if (path) {
		free(view->shown_at);
		view->shown_at = strdup(path);
		/* Until now, each job's rules became the view's. */
		json_decref(TAKE(view->rules));
		view_follow_routes(view);
	}
	if (!rules || json_equal(rules, view->rules))
		return;
	json_decref(view->rules);
	view->rules = TAKE(rules);
	view_link_post(view->link, json_pack("{s:s, s:O}", "op", "rules", "rules", view->rules), -1);
}

/* It sends nothing more, but an earlier daemon may have left a root unread. No later job could get the view.
 */
static void view_on_keeper(void *data, unsigned ready)
{
	struct shared_view *view = data;
	AUTO(close) int fd = io_receive_fd(view->link->keeper_fd);
	struct fault fault;

	(void)ready;
	if (fd != -EPIPE && fd != -ECONNRESET)
		return;
	fault_say(&fault, -EIO, "the view server ended unexpectedly");
	view_on_lost(view, &fault);
}

/* Returns the code of fault, which is the server's own if that has failed. */
static int view_take_root(struct shared_view *view, struct fault *fault)
{
	int r = view->root_fd = view_root_receive(view->link->keeper_fd, fault);

	if (fault->code < 0) {
		fd_close(&view->root_fd);
		return fault->code;
	}
	if (r >= 0)
		r = loop_watch_start(&view->keeper_watch, view->node->loop, view->link->keeper_fd, POLLIN,
				     view_on_keeper, view);
	return r < 0 ? fault_set(fault, r, "take the view from its server") : 0;
}

static void view_on_opened(void *data, const json_t *reply, const struct fault *failure)
{
	struct fault fault = reply ? (struct fault){ 0 } : *failure;
	struct shared_view *view = data;
	struct list taken;

	view->is_opening = false;
	view->is_ready = (view->link->keeper_fd < 0 || view_take_root(view, &fault) == 0) && reply;
	if (!view->is_ready && !shared_view_user(view, VIEW_MOUNT)) {
		view_on_lost(view, &fault);
		return;
	}
	users_tell_change(view);
	users_take(view, view->is_ready ? 0 : ~VIEW_MOUNT, &taken);
	users_tell(&taken, &fault, false);
}

void shared_view_open(struct shared_view *view)
{
	if (view->is_opening || view->is_ready)
		return;
	view->is_opening = true;
	json_decref(view->routes);
	view->routes = routes_make(view);
	view_link_send(view->link, &view->open_request,
		       json_pack("{s:s, s:s, s:I, s:I, s:O}", "op", "open", "source",
				 view->node->mount_source, "uid", (json_int_t)view->owner.uid, "gid",
				 (json_int_t)view->owner.gid, "routes", view->routes),
		       -1, view_on_opened, view);
}

void shared_view_ask(struct view_user *user, const char *op, json_t *fields, view_reply_fn *callback,
		     void *data)
{
	json_t *message = json_pack("{s:s, s:I}", "op", op, "job", (json_int_t)user->job);

	if (json_object_update_new(message, fields) < 0)
		json_decref(TAKE(message));
	list_remove(&user->request.link);
	view_link_send(user->view->link, &user->request, message, -1, callback, data);
}

int shared_view_binds(const struct shared_view *view, char ***ret, struct fault *fault)
{
	return view->link->outline_path
		       ? view_binds_make(view->volume_path, view->key.context, view->routes, ret, fault)
		       : 0;
}

/* Starting */

static struct shared_view *view_new(struct node *node, const struct view_key *key, const char *volume_path,
				    struct view_link *link, struct fault *fault)
{
	static const struct view_events events = { view_on_settled, view_on_unmounted, view_on_lost };
	struct shared_view *view = malloc(sizeof(*view));
	char *path = strdup(volume_path);

	if (!view || !path) {
		free(view);
		free(path);
		view_link_end(link, NULL, NULL, NULL);
		fault_set(fault, -ENOMEM, "start the view server");
		return NULL;
	}
	*view = (struct shared_view){ .link = link,
				      .owner = { node->config->job_uid, node->config->job_gid },
				      .root_fd = -1,
				      .node = node,
				      .key = *key,
				      .last_job = clock_steady_us(),
				      .volume_path = path };
	list_init(&view->users);
	list_append(&node->views, &view->of_node);
	link->events = &events;
	link->data = view;
	return view;
}

/* Under a quota, polling would use up the time that the caller needs. */
static bool may_poll(const struct node *node)
{
	return node->config->view_polling && !cgroup_quota_is_below("/proc/self/cgroup", "/sys/fs/cgroup", 2);
}

bool shared_view_has_history(const struct shared_view *view)
{
	return view->node->config->keeps_history && !view->link->outline_path &&
	       strcmp(view->volume_path, view->node->volume->path) == 0;
}

void shared_views_post(struct node *node, const char *op)
{
	LIST_EACH (view, &node->views, struct shared_view, of_node)
		if (!view->link->outline_path)
			view_link_post(view->link, json_pack("{s:s}", "op", op), -1);
}

/* A stateless context lies in the runtime folder. */
static json_t *start_add_network_storage(const struct shared_view *view, json_t *message)
{
	struct node *node = view->node;

	if (!node->stage.path || strcmp(view->volume_path, node->volume->path) != 0)
		return message;
	json_object_set_new(message, "read_ahead", json_boolean(node->config->reads_ahead));
	json_object_set_new(message, "stage",
			    stage_dir_allot(&node->stage, node->config, &view->link->stage_name));
	return message;
}

static json_t *start_message(const struct shared_view *view)
{
	const char *outline = view->link->outline_path;

	return json_pack("{s:s, s:o, s:s, s:b, s:b, s:o*, s:I, s:I, s:o, s:[{s:s, s:b}], s:b, s:o, s:I}",
			 "op", "start", "volume", jsonx_bytes(view->volume_path), "context",
			 view->key.context, "polling", may_poll(view->node), "bind", outline != NULL,
			 "outline", outline ? jsonx_bytes(outline) : NULL, "uid", (json_int_t)view->owner.uid,
			 "gid", (json_int_t)view->owner.gid, "routes", routes_make(view), "sources", "name",
			 REPOS_DIR, "read_only", true, "history", shared_view_has_history(view), "node",
			 jsonx_string(view->node->name), "now_us", (json_int_t)clock_wall_us());
}

/* One that an earlier daemon left with another user for jobs serves only its mounts. */
static bool view_fits(const struct shared_view *view, const struct view_key *key, const char *volume_path)
{
	const struct config *config = view->node->config;

	return view->key.folder_ino == key->folder_ino && view->key.state_ino == key->state_ino &&
	       strcmp(view->key.context, key->context) == 0 && strcmp(view->volume_path, volume_path) == 0 &&
	       view->owner.uid == config->job_uid && view->owner.gid == config->job_gid;
}

void shared_view_add(struct shared_view *view, struct view_user *user)
{
	user_remove(user);
	if (user->methods->kind != VIEW_MOUNT)
		user->job = ++view->last_job;
	user->view = view;
	list_append(&view->users, &user->link);
}

int shared_view_join(struct node *node, struct view_user *user, const struct view_key *key,
		     const char *own_volume_path, json_t *manifest, struct view_link **early,
		     struct fault *fault)
{
	const char *volume_path = own_volume_path ?: node->volume->path;
	struct shared_view *view;
	struct view_link *link;

	LIST_EACH (known, &node->views, struct shared_view, of_node) {
		if (view_fits(known, key, volume_path)) {
			shared_view_set_manifest(known, manifest);
			shared_view_add(known, user);
			return 0;
		}
	}
	link = early && *early && !view_link_has_exited(*early) ? TAKE(*early) : NULL;
	if (!link && view_link_spawn(node, &link, fault) < 0)
		return fault->code;
	view = view_new(node, key, volume_path, link, fault);
	if (!view)
		return fault->code;
	view->manifest = json_incref(manifest);
	view_link_post(link, start_add_network_storage(view, start_message(view)), -1);
	shared_view_add(view, user);
	return 0;
}

int shared_view_resume(struct node *node, struct view_user *user, const struct view_key *key,
		       int64_t socket_number, struct mount_owner owner, struct fault *fault)
{
	struct shared_view *view;
	struct view_link *link;

	LIST_EACH (known, &node->views, struct shared_view, of_node) {
		if (known->link->socket_number == socket_number) {
			shared_view_add(known, user);
			return 0;
		}
	}
	if (view_link_resume(node, socket_number, &link, fault) < 0)
		return fault->code;
	view = view_new(node, key, node->volume->path, link, fault);
	if (!view)
		return fault->code;
	view->owner = owner;
	shared_view_add(view, user);
	return 0;
}

bool shared_views_have(const struct node *node, const char *context)
{
	LIST_EACH (view, &node->views, struct shared_view, of_node) {
		if (strcmp(view->key.context, context) == 0)
			return true;
	}
	return false;
}
