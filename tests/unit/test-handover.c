/* Two nodes on one loop pass a real lease through the volume's mail. The lease's users are stand-ins. */
#include <stdio.h>
#include <string.h>

#include "sched/context/volume-task.h"
#include "sched/peers/peer-forward.h"
#include "tests/unit/unit.h"

struct side {
	struct node node;
	struct config config;
	struct peers peers;
	struct active_contexts contexts;
	struct active_context *active;
	struct lease_user user;
	struct lease_wait wait;
	struct fault fault; /* that its wait ended with */
	int resumes, losses;
};

static struct side holder, asker;
static struct loop *loop;
static struct fault fault;

static void on_tick(void *data)
{
	loop_quit(data);
}

static void loop_turn(void)
{
	struct loop_timer tick = { 0 };

	loop_timer_start(&tick, loop, 1, on_tick, loop);
	ASSERT_OK(loop_run(loop, &fault), &fault);
}

#define RUN_UNTIL(condition)                                                                                 \
	while (!(condition))                                                                                 \
	loop_turn()

static void side_serve(struct peers *peers, const json_t *message, struct caller *caller)
{
	struct side *side = CONTAINER_OF(peers, struct side, peers);

	handover_answer(&side->contexts, message, caller);
}

static void side_on_resume(struct lease_wait *wait, const struct fault *cause)
{
	struct side *side = CONTAINER_OF(wait, struct side, wait);

	side->resumes++;
	side->fault = cause ? *cause : (struct fault){ 0 };
}

static void side_on_loss(struct lease_user *user, const struct fault *cause)
{
	struct side *side = CONTAINER_OF(user, struct side, user);

	side->losses++;
	side->fault = *cause;
}

static void side_open(struct side *side, char *name)
{
	side->config = (struct config){ .lease_timeout_ms = 60000 };
	side->node = (struct node){
		.loop = loop, .config = &side->config, .name = name, .runtime_fd = -1, .runtime_path = "none"
	};
	memset(side->node.inbox, name[0], sizeof(side->node.inbox) - 1);
	ASSERT_OK(volume_open(unit_dir(), &side->node.volume, &fault), &fault);
	ASSERT_OK(workers_new(loop, &side->node.workers, &fault), &fault);
	peers_init(&side->peers, &side->node, side_serve);
	active_contexts_init(&side->contexts, &side->peers);
	ASSERT_OK(active_context_take(&side->contexts, "a", &side->active, &fault), &fault);
	side->wait = (struct lease_wait){ .open_flags = STATE_OPEN_CREATE, .resume = side_on_resume };
}

static bool side_has_lease(struct side *side)
{
	RUN_UNTIL(workers_pending(side->node.workers) == 0);
	return side->active->state.lease;
}

static void side_take_lease(struct side *side)
{
	int before = side->resumes;

	handover_wait(side->active, &side->wait);
	RUN_UNTIL(side->resumes > before);
	ck_assert_msg(side->fault.code == 0, "%s", side->fault.text);
	ck_assert(side_has_lease(side));
}

static void holder_begin(enum lease_user_kind kind)
{
	ASSERT_OK(loop_new(CONFIG_LOOP_EPOLL, &loop, &fault), &fault);
	side_open(&holder, "a-holder");
	side_open(&asker, "b-asker");
	side_take_lease(&holder);
	holder.user = (struct lease_user){ .kind = kind,
					   .lost = side_on_loss,
					   .job_id = kind == LEASE_JOB ? "j1" : NULL };
	list_append(&holder.active->users, &holder.user.link);
}

static void holder_end_use(void)
{
	list_remove(&holder.user.link);
	handover_settle(holder.active);
}

static void side_close(struct side *side)
{
	side->node.stopping = true;
	list_remove(&side->user.link);
	handover_cancel(side->active, &side->wait);
	loop_timer_stop(&side->peers.inbox.timer);
	active_context_release(side->active);
	RUN_UNTIL(side->contexts.count == 0 && workers_pending(side->node.workers) == 0);
	workers_free(side->node.workers);
	volume_close(side->node.volume);
}

static void both_close(void)
{
	side_close(&asker);
	side_close(&holder);
	loop_free(loop);
}

static const enum lease_user_kind passing_kinds[] = { LEASE_JOB, LEASE_FILE_CALL, LEASE_EDIT };

START_TEST(the_lease_passes_once_its_user_has_ended)
{
	holder_begin(passing_kinds[_i]);
	handover_wait(asker.active, &asker.wait);
	RUN_UNTIL(holder.active->handover.is_yielding);
	ck_assert(holder.user.came_before_want && side_has_lease(&holder) && asker.resumes == 0);

	/* What came meanwhile gets the lease back, but only after the asker has had it. */
	list_append(&holder.active->handover.held_back, &holder.wait.link);
	holder_end_use();
	RUN_UNTIL(holder.resumes == 2);
	ck_assert(asker.resumes == 1 && asker.fault.code == 0 && holder.fault.code == 0);
	ck_assert(side_has_lease(&holder) && holder.active->state.lease->generation == 3);
	both_close();
}

static const struct {
	enum lease_user_kind kind;
	bool if_idle;
	const char *words;
} refusals[] = {
	{ LEASE_MOUNT, false, "which has it mounted" },
	{ LEASE_JOB, true, "in use by job j1" },
};

START_TEST(the_holder_may_refuse)
{
	holder_begin(refusals[_i].kind);
	asker.wait.if_idle = refusals[_i].if_idle;
	handover_wait(asker.active, &asker.wait);
	RUN_UNTIL(asker.resumes > 0);
	ck_assert_msg(asker.fault.code == -EBUSY && strstr(asker.fault.text, refusals[_i].words), "%s",
		      asker.fault.text);
	ck_assert(!holder.active->handover.is_yielding && side_has_lease(&holder));
	both_close();
}

enum stage {
	BEFORE_TRYING,
	TRYING,
	ASKING,
	HOLDER_YIELDING,
	STAGE_COUNT
};

static void asker_reach(enum stage stage)
{
	const struct handover *handover;

	holder_begin(LEASE_JOB);
	handover = &asker.active->handover;
	handover_wait(asker.active, &asker.wait);
	if (stage == TRYING) {
		handover->timer.callback(asker.active);
		ck_assert(handover->is_trying);
	}
	if (stage == ASKING)
		RUN_UNTIL(handover->is_asking);
	if (stage == HOLDER_YIELDING)
		RUN_UNTIL(holder.active->handover.is_yielding);
}

static void asker_come_to_rest(void)
{
	const struct handover *handover = &asker.active->handover;

	RUN_UNTIL(!handover->is_trying && !handover->is_asking);
	ck_assert(!loop_timer_is_running(&handover->timer) && !side_has_lease(&asker));
	ck_assert(side_has_lease(&holder) && holder.losses == 0);
}

START_TEST(a_canceled_wait_is_never_resumed)
{
	asker_reach(_i);
	handover_cancel(asker.active, &asker.wait);
	asker_come_to_rest();
	ck_assert_int_eq(asker.resumes, 0);
	both_close();
}

START_TEST(a_stop_ends_the_wait_once)
{
	asker_reach(_i);
	fault_say(&fault, -ECONNABORTED, "stopped");
	handover_fail(asker.active, &fault);
	asker_come_to_rest();
	ck_assert(asker.resumes == 1 && asker.fault.code == -ECONNABORTED);
	both_close();
}

START_TEST(a_caller_that_leaves_ends_its_wait)
{
	struct caller caller = { .left = true };

	asker_reach(_i);
	asker.wait.caller = &caller;
	RUN_UNTIL(asker.resumes > 0);
	ck_assert_int_eq(asker.fault.code, -ECONNRESET);
	asker_come_to_rest();
	both_close();
}

START_TEST(a_holder_that_falls_silent_times_out)
{
	asker_reach(_i);
	asker.config.lease_timeout_ms = 1;
	RUN_UNTIL(!holder.peers.inbox.is_looking);
	loop_timer_stop(&holder.peers.inbox.timer);
	RUN_UNTIL(asker.resumes > 0);
	ck_assert_msg(asker.fault.code == -EHOSTUNREACH, "%s", asker.fault.text);
	asker_come_to_rest();
	both_close();
}

START_TEST(a_holder_that_loses_the_lease_stops_its_users_first)
{
	asker_reach(_i);
	fault_say(&fault, -ENOLINK, "lost");
	fence_drop(holder.active, &fault);
	fence_drop(holder.active, &fault);
	ck_assert(holder.losses == 1 && holder.fault.code == -ENOLINK && side_has_lease(&holder));
	holder_end_use();
	RUN_UNTIL(asker.resumes > 0);
	ck_assert(asker.fault.code == 0 && !holder.active->fence.is_down);
	both_close();
}

START_TEST(the_fence_finds_a_lease_that_is_gone)
{
	holder_begin(_i ? LEASE_MOUNT : LEASE_JOB);
	holder.config.lease_timeout_ms = 600;
	ck_assert_int_eq(unlink(".workfs/contexts/a/lease.lock"), 0);
	fence_watch(holder.active);
	RUN_UNTIL(holder.losses > 0);
	holder_end_use();
	side_take_lease(&asker);
	both_close();
}

void unit_register(TCase *tests)
{
	tcase_set_timeout(tests, 30);
	tcase_add_loop_test(tests, the_lease_passes_once_its_user_has_ended, 0, COUNT_OF(passing_kinds));
	tcase_add_loop_test(tests, the_holder_may_refuse, 0, COUNT_OF(refusals));
	tcase_add_loop_test(tests, a_canceled_wait_is_never_resumed, 0, STAGE_COUNT);
	tcase_add_loop_test(tests, a_stop_ends_the_wait_once, 0, STAGE_COUNT);
	tcase_add_loop_test(tests, a_caller_that_leaves_ends_its_wait, 0, STAGE_COUNT);
	tcase_add_loop_test(tests, a_holder_that_falls_silent_times_out, 0, STAGE_COUNT);
	tcase_add_loop_test(tests, a_holder_that_loses_the_lease_stops_its_users_first, 0, STAGE_COUNT);
	tcase_add_loop_test(tests, the_fence_finds_a_lease_that_is_gone, 0, 2);
}
