#include "sched/context/active-context.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "sched/helpers/route-lock.h"

#define IDLE_CONTEXTS_MAX 256
#define DESCRIPTORS_PER_IDLE_CONTEXT 32 /* it needs under half of that; the rest is for jobs and clients */
/* With no view to keep warm, the lease is kept only for the next page of a listing. */
#define READER_IDLE_MS 1000
#define FLUSH_RETRY_MS 1000

void active_contexts_init(struct active_contexts *contexts, struct peers *peers)
{
	struct rlimit files;

	*contexts = (struct active_contexts){ .node = peers->node,
					      .peers = peers,
					      .idle_limit = IDLE_CONTEXTS_MAX };
	list_init(&contexts->all);
	list_init(&contexts->idle);
	if (getrlimit(RLIMIT_NOFILE, &files) == 0 &&
	    files.rlim_cur / DESCRIPTORS_PER_IDLE_CONTEXT < IDLE_CONTEXTS_MAX)
		contexts->idle_limit = files.rlim_cur / DESCRIPTORS_PER_IDLE_CONTEXT;
}

static struct active_context *active_context_new(struct active_contexts *contexts, const char *id)
{
	struct active_context *active = calloc(1, sizeof(*active));

	if (!active)
		return NULL;
	snprintf(active->id, sizeof(active->id), "%s", id);
	active->node = contexts->node;
	active->contexts = contexts;
	active->state = (struct context_state){ .node = contexts->node, .id = active->id };
	pthread_mutex_init(&active->state.lease_lock, NULL);
	list_init(&active->handover.waits);
	list_init(&active->handover.held_back);
	list_init(&active->users);
	list_init(&active->watches);
	list_append(&contexts->all, &active->link);
	contexts->count++;
	inbox_hold(contexts->peers);
	return active;
}

static void active_context_free(struct active_context *active)
{
	assert(list_is_empty(&active->users) && list_is_empty(&active->handover.waits) &&
	       !active->view_user.view);
	if (!active->own_volume_path)
		table_remove(&active->contexts->by_id, &active->by_id);
	if (active->contexts->by_id.count == 0)
		table_clear(&active->contexts->by_id);
	if (active->events)
		active->events->freed(active->data);
	list_remove(&active->link);
	active->contexts->count--;
	inbox_release(active->contexts->peers);
	loop_timer_stop(&active->fence.timer);
	loop_timer_stop(&active->handover.timer);
	pthread_mutex_destroy(&active->state.lease_lock);
	json_decref(active->manifest);
	json_decref(active->bookmarks);
	free(active->own_volume_path);
	free(active);
}

static struct active_context *active_context_obtain(struct active_contexts *contexts, const char *id)
{
	uint64_t hash = text_hash(id);
	struct active_context *active;

	TABLE_EACH (known, &contexts->by_id, hash, struct active_context, by_id)
		if (strcmp(known->id, id) == 0)
			return known;
	active = active_context_new(contexts, id);
	if (active)
		table_add(&contexts->by_id, &active->by_id, hash);
	return active;
}

int active_context_take(struct active_contexts *contexts, const char *id, struct active_context **ret,
			struct fault *fault)
{
	struct active_context *active = active_context_obtain(contexts, id);

	if (!active)
		return fault_set(fault, -ENOMEM, "open context \"%s\"", id);
	active_context_hold(active);
	*ret = active;
	return 0;
}

int active_context_take_stateless(struct active_contexts *contexts, const char *id,
				  struct active_context **ret, struct fault *fault)
{
	AUTO(free) char *path = NULL;
	struct active_context *active;

	if (node_make_folder(contexts->node, &path, fault) < 0)
		return fault->code;
	active = active_context_new(contexts, id);
	if (!active)
		return fault_set(fault, -ENOMEM, "make a stateless context");
	active->state.own_volume_path = active->own_volume_path = TAKE(path);
	active_context_hold(active);
	*ret = active;
	return 0;
}

void active_context_hold(struct active_context *active)
{
	if (!list_is_empty(&active->idle_link))
		active->contexts->idle_count--;
	list_remove(&active->idle_link);
	loop_timer_stop(&active->idle_timer);
	active->holds++;
}

static void close_work(struct task *task)
{
	context_state_close(&CONTAINER_OF(task, struct active_context, close_task)->state);
}

static void flush_work(struct task *task)
{
	struct fault already_logged;

	context_state_flush(&CONTAINER_OF(task, struct active_context, close_task)->state, &already_logged);
}

static void close_done(struct task *task)
{
	active_context_release(CONTAINER_OF(task, struct active_context, close_task));
}

static void active_context_wind_down(struct active_context *active, void (*work)(struct task *))
{
	active_context_hold(active);
	active_context_end_view(active);
	active->close_task = (struct task){ .work = work, .done = close_done };
	task_submit(active->node->workers, &active->lane, &active->close_task);
}

/* Whoever takes the active context meanwhile queues behind this in the lane, and opens it again. */
static void active_context_retire(void *data)
{
	active_context_wind_down(data, close_work);
}

/* A receipt that is only in memory would go with the context, which is not idle until that is stored. */
static void active_context_flush(void *data)
{
	active_context_wind_down(data, flush_work);
}

static void active_context_idle(struct active_context *active)
{
	struct active_contexts *contexts = active->contexts;
	struct node *node = active->node;
	int64_t idle_ms = node->config->context_idle_ms;

	if (!active->view_user.view && idle_ms > READER_IDLE_MS)
		idle_ms = READER_IDLE_MS;
	node->last_busy_us = clock_steady_us();
	list_append(&contexts->idle, &active->idle_link);
	loop_timer_start(&active->idle_timer, node->loop, idle_ms, active_context_retire, active);
	if (++contexts->idle_count > contexts->idle_limit)
		active_context_retire(CONTAINER_OF(contexts->idle.next, struct active_context, idle_link));
}

static void early_view_on_ended(void *active)
{
	active_context_release(active);
}

void active_context_release(struct active_context *active)
{
	bool is_closed;

	assert(active->holds > 0);
	if (--active->holds > 0)
		return;
	if (active->early_view) {
		active_context_hold(active);
		view_link_end(TAKE(active->early_view), &active->lane, early_view_on_ended, active);
		return;
	}
	is_closed = !active->state.context && !active->view_user.view;
	/* A closed active context stays only to remember that it is another node's turn. */
	if (is_closed && context_state_has_yielded(&active->state) && !active->node->stopping)
		loop_timer_start(&active->idle_timer, active->node->loop, READER_IDLE_MS,
				 active_context_retire, active);
	else if (is_closed)
		active_context_free(active);
	else if (active->own_volume_path || active->node->stopping || !active->state.store ||
		 active->state.is_lost)
		active_context_retire(active);
	else if (active->state.unsaved_count > 0)
		loop_timer_start(&active->idle_timer, active->node->loop, FLUSH_RETRY_MS,
				 active_context_flush, active);
	else
		active_context_idle(active);
}

unsigned active_context_renew_flag(const struct active_context *active)
{
	return lease_user_find(&active->users, ~LEASE_EDIT) ? 0 : STATE_OPEN_RENEW;
}

void active_context_set_manifest(struct active_context *active, json_t *manifest)
{
	if (json_equal(manifest, active->manifest))
		return;
	json_decref(active->manifest);
	active->manifest = json_incref(manifest);
	if (active->view_user.view)
		shared_view_set_manifest(active->view_user.view, manifest);
}

static struct active_context *active_context_of(struct view_user *user)
{
	return CONTAINER_OF(user, struct active_context, view_user);
}

/* Without a view an idle context has less reason to stay, which the release works out. */
static void user_on_lost(struct view_user *user, const struct fault *cause, bool may_retry)
{
	struct active_context *active = active_context_of(user);

	(void)cause;
	(void)may_retry;
	active_context_hold(active);
	if (active->events)
		active->events->view_ends(active->data);
	active_context_release(active);
}

static struct lane *user_on_ending(struct view_user *user)
{
	active_context_hold(active_context_of(user));
	return &active_context_of(user)->lane;
}

static void user_on_ended(void *user)
{
	active_context_release(active_context_of(user));
}

void active_context_end_view(struct active_context *active)
{
	if (active->view_user.view && active->events)
		active->events->view_ends(active->data);
	shared_view_leave(&active->view_user);
}

void active_context_expect_view(struct active_context *active)
{
	struct fault met_again_later;

	if (!active->view_user.view && !active->early_view &&
	    (active->own_volume_path || !shared_views_have(active->node, active->id)))
		view_link_spawn(active->node, &active->early_view, &met_again_later);
}

int active_context_read_key(struct active_context *active, struct view_key *ret, struct fault *fault)
{
	const struct context_state *state = &active->state;

	if (active->node->config->is_exclusive && active->checked_opening != state->openings)
		active->has_outside_writer = route_lock_is_held(state->context);
	active->checked_opening = state->openings;
	return view_key_read(state->context, ret, fault);
}

int active_context_need_view(struct active_context *active, const struct view_key *key, unsigned opening,
			     struct fault *fault)
{
	static const struct view_user_methods methods = {
		.kind = VIEW_CONTEXT, .lost = user_on_lost, .ending = user_on_ending, .ended = user_on_ended
	};
	struct view_user *user = &active->view_user;

	if (active->view_opening != opening)
		active_context_end_view(active);
	active->view_opening = opening;
	if (user->view)
		return 0;
	user->methods = &methods;
	active->others_wrote = true;
	if (shared_view_join(active->node, user, key, active->own_volume_path, active->manifest,
			     &active->early_view, fault) < 0)
		return fault->code;
	shared_view_open(user->view);
	return 0;
}

bool active_context_take_alone(struct shared_view *view)
{
	struct view_user *user = shared_view_user(view, VIEW_CONTEXT);
	struct active_context *active = user ? active_context_of(user) : NULL;
	bool is_alone = active && active->node->config->is_exclusive && !active->others_wrote &&
			!active->has_outside_writer && !lease_user_find(&active->users, LEASE_MOUNT);

	if (active)
		active->others_wrote = false;
	return is_alone;
}
