/*
 * Drives the real table through a cancel, a deadline and a lost view at every step. The steps themselves are
 * stand-ins, which only keep track of what the job would hold.
 */
#include <string.h>

#include "sched/steps/steps.h"
#include "tests/unit/unit.h"

#define PATH_SIZE 512

static struct step steps[STEP_COUNT];
static struct config config;
static struct node node = { .config = &config };
static struct receipt receipt;
static struct job job;
static struct view_link view;
static const struct fault loss = { .code = -EIO, .text = "the view ended" };

static char path[PATH_SIZE];
static bool is_stored, has_processes, is_inside_call;
static int runs;

static bool step_has_task(enum job_step step)
{
	return step == STEP_ADMIT || step == STEP_PREPARE || step == STEP_ASK || step == STEP_RECORD ||
	       step == STEP_RECORD_UNDO || step == STEP_ENCLOSE || step == STEP_FINISH;
}

static enum job_event stand_in_start(struct job *started)
{
	enum job_step step = started->machine.step;

	snprintf(path + strlen(path), sizeof(path) - strlen(path), "%s%s", path[0] ? " " : "",
		 steps[step].name);
	job.task.pending = step_has_task(step);
	if (step == STEP_BEGIN_VIEW)
		job.view.link = &view;
	is_stored |= step == STEP_QUEUE;
	has_processes = step == STEP_BUILD || (has_processes && step != STEP_REAP && step != STEP_ABANDON);
	if (step == STEP_RUN) {
		ck_assert(!job_is_decided(&job) && job.view.link && ++runs == 1);
		job.machine.may_have_run = true;
	}
	if (step == STEP_REAP)
		job_decide(&job, job.machine.may_have_run ? JOB_UNCERTAIN : JOB_FAILED, "gone");
	ck_assert(step != STEP_FINISH || (job_is_decided(&job) && !has_processes && !job.view.link));
	ck_assert(step != STEP_END || !is_inside_call);
	if (step == STEP_STOP || step == STEP_ABANDON || step == STEP_REAP ||
	    (step == STEP_END_VIEW && !job.view.link))
		return EVENT_DONE;
	return EVENT_NONE;
}

static void stand_in_give_up_view(struct job *stuck)
{
	if (stuck->view.link)
		job_lose_view(stuck, &loss, false);
}

static void stand_in_nothing(struct job *interrupted)
{
	(void)interrupted;
}

static void job_set_up(void)
{
	struct fault fault;

	memcpy(steps, job_steps, sizeof(steps));
	for (struct step *step = steps + 1; step < steps + STEP_COUNT; step++) {
		step->start = stand_in_start;
		step->interrupted = step->interrupted ? stand_in_nothing : NULL;
		step->overdue = step->overdue == job_give_up_view ? stand_in_give_up_view : step->overdue;
	}
	if (!node.loop)
		ASSERT_OK(loop_new(CONFIG_LOOP_EPOLL, &node.loop, &fault), &fault);
	free(job.machine.reason);
	receipt.timeout_ms = 30000;
	job = (struct job){ .node = &node, .receipt = &receipt, .ruling.config = &config };
	is_stored = has_processes = false;
	path[0] = 0;
	runs = 0;
	job_start(&job, steps);
}

/* Ends the step as the real one would, with that event. */
static void step_ends(enum job_event event)
{
	job.task.pending = 0;
	if (event == EVENT_COMMAND_EXITED || (event == EVENT_DONE && job_is_at(&job, STEP_UNDO)))
		job_decide(&job, JOB_COMPLETED, NULL);
	if (event == EVENT_FAILED)
		job_fail(&job, &loss);
	if (event == EVENT_NO_SPARE)
		has_processes = false;
	if (job_is_at(&job, STEP_END_VIEW) || (job_is_at(&job, STEP_BEGIN_VIEW) && event == EVENT_FAILED))
		job.view.link = NULL;
	job_advance(&job, event);
}

/* What happens next if nothing goes wrong. */
static void step_passes(void)
{
	static const enum job_event usual[STEP_COUNT] = {
		[STEP_WITHDRAW] = EVENT_DEADLINE,       [STEP_ASK] = EVENT_ANSWERED,
		[STEP_BUILD] = EVENT_SANDBOX_READY,     [STEP_RUN] = EVENT_COMMAND_EXITED,
		[STEP_GRACE] = EVENT_SANDBOX_GONE,      [STEP_KILL] = EVENT_SANDBOX_GONE,
		[STEP_ABORT_VIEW] = EVENT_SANDBOX_GONE, [STEP_END_PROXY] = EVENT_PROXY_GONE,
	};
	enum job_step before = job.machine.step;

	step_ends(usual[before] ?: EVENT_DONE);
	ck_assert_msg(job.machine.step != before, "stuck after: %s", path);
}

static void job_reach(enum job_step wanted)
{
	job_set_up();
	if (wanted == STEP_AWAIT_LEASE)
		step_ends(EVENT_LEASE_ELSEWHERE);
	if (wanted == STEP_WITHDRAW)
		job_interrupt(&job, JOB_CANCELED, "canceled");
	while (!job_is_at(&job, wanted)) {
		if (job_is_at(&job, STEP_PREPARE) && wanted == STEP_ASK)
			step_ends(EVENT_NEEDS_APPROVAL);
		else if (job_is_at(&job, STEP_PREPARE) && wanted > STEP_ASK && wanted < STEP_BEGIN_VIEW)
			step_ends(wanted == STEP_AWAIT_UNDO ? EVENT_UNDO_UNFINISHED : EVENT_IS_UNDO);
		else if (job_is_at(&job, STEP_BUILD) && wanted == STEP_ENCLOSE)
			step_ends(EVENT_NO_SPARE);
		else if (job_is_at(&job, STEP_UNDO))
			step_ends(EVENT_FAILED);
		else if ((wanted == STEP_KILL || wanted == STEP_ABORT_VIEW) && job.machine.step >= STEP_GRACE)
			step_ends(EVENT_DEADLINE);
		else
			step_passes();
	}
}

enum mishap {
	CANCEL,
	DEADLINE,
	VIEW_LOSS,
	STALE_VIEW,
	MISHAP_COUNT
};

static void job_suffer(enum mishap mishap)
{
	is_inside_call = mishap != DEADLINE;
	if (mishap == CANCEL)
		job_interrupt(&job, JOB_CANCELED, "canceled");
	else if (mishap == DEADLINE && loop_timer_is_running(&job.machine.deadline.timer))
		job.machine.deadline.callback(&job);
	else if (mishap != DEADLINE && job.view.link)
		job_lose_view(&job, &loss, mishap == STALE_VIEW);
	is_inside_call = false;
}

#define CLOSING "end-view end-proxy finish end"

static const struct {
	enum job_step step;
	enum mishap mishap;
	enum job_state outcome;
	const char *path;
} cases[] = {
	{ STEP_ARRIVE, CANCEL, JOB_CANCELED, "withdraw end" },
	{ STEP_AWAIT_LEASE, CANCEL, JOB_CANCELED, "withdraw end" },
	{ STEP_WITHDRAW, CANCEL, JOB_CANCELED, "end" },
	{ STEP_WITHDRAW, DEADLINE, JOB_CANCELED, "end" },
	{ STEP_ADMIT, CANCEL, JOB_CANCELED, "finish end" },
	{ STEP_QUEUE, CANCEL, JOB_CANCELED, "finish end" },
	{ STEP_PREPARE, CANCEL, JOB_CANCELED, "finish end" },
	{ STEP_ASK, CANCEL, JOB_CANCELED, "end" },
	{ STEP_RECORD_UNDO, CANCEL, JOB_CANCELED, "finish end" },
	{ STEP_UNDO, CANCEL, JOB_CANCELED, "finish end" },
	{ STEP_ROLL_BACK, CANCEL, JOB_FAILED, "finish end" },
	{ STEP_AWAIT_UNDO, CANCEL, JOB_CANCELED, "finish end" },
	{ STEP_BEGIN_VIEW, CANCEL, JOB_CANCELED, CLOSING },
	{ STEP_BEGIN_VIEW, DEADLINE, JOB_FAILED, "finish end" },
	{ STEP_BEGIN_VIEW, VIEW_LOSS, JOB_FAILED, "finish end" },
	{ STEP_BEGIN_VIEW, STALE_VIEW, JOB_COMPLETED,
	  "begin-view build record attach-view run grace reap " CLOSING },
	{ STEP_BUILD, CANCEL, JOB_CANCELED, "kill reap " CLOSING },
	{ STEP_BUILD, DEADLINE, JOB_FAILED, "kill reap " CLOSING },
	{ STEP_BUILD, STALE_VIEW, JOB_FAILED, "kill reap " CLOSING },
	{ STEP_ENCLOSE, CANCEL, JOB_CANCELED, CLOSING },
	{ STEP_ENCLOSE, VIEW_LOSS, JOB_FAILED, CLOSING },
	{ STEP_RECORD, CANCEL, JOB_CANCELED, "kill reap " CLOSING },
	{ STEP_RECORD, VIEW_LOSS, JOB_FAILED, "kill reap " CLOSING },
	{ STEP_ATTACH_VIEW, CANCEL, JOB_CANCELED, "kill reap " CLOSING },
	{ STEP_ATTACH_VIEW, DEADLINE, JOB_FAILED, "kill reap " CLOSING },
	{ STEP_RUN, CANCEL, JOB_CANCELED, "stop grace reap " CLOSING },
	{ STEP_RUN, DEADLINE, JOB_TIMED_OUT, "stop grace reap " CLOSING },
	{ STEP_RUN, VIEW_LOSS, JOB_UNCERTAIN, "kill reap " CLOSING },
	{ STEP_GRACE, CANCEL, JOB_COMPLETED, "reap " CLOSING },
	{ STEP_GRACE, DEADLINE, JOB_COMPLETED, "kill reap " CLOSING },
	{ STEP_GRACE, VIEW_LOSS, JOB_UNCERTAIN, "reap " CLOSING },
	{ STEP_KILL, CANCEL, JOB_COMPLETED, "reap " CLOSING },
	{ STEP_KILL, DEADLINE, JOB_COMPLETED, "abort-view reap " CLOSING },
	{ STEP_KILL, VIEW_LOSS, JOB_UNCERTAIN, "reap " CLOSING },
	{ STEP_ABORT_VIEW, CANCEL, JOB_COMPLETED, "reap " CLOSING },
	{ STEP_ABORT_VIEW, DEADLINE, JOB_COMPLETED, "abandon " CLOSING },
	{ STEP_ABORT_VIEW, VIEW_LOSS, JOB_UNCERTAIN, "reap " CLOSING },
	{ STEP_END_VIEW, CANCEL, JOB_COMPLETED, "end-proxy finish end" },
	{ STEP_END_VIEW, DEADLINE, JOB_UNCERTAIN, "end-proxy finish end" },
	{ STEP_END_VIEW, VIEW_LOSS, JOB_UNCERTAIN, "end-proxy finish end" },
	{ STEP_END_PROXY, CANCEL, JOB_COMPLETED, "finish end" },
	{ STEP_FINISH, CANCEL, JOB_COMPLETED, "end" },
};

START_TEST(each_mishap_leads_where_it_should)
{
	job_reach(cases[_i].step);
	path[0] = 0;
	job_suffer(cases[_i].mishap);
	while (!job_is_at(&job, STEP_END))
		step_passes();
	ck_assert_str_eq(path, cases[_i].path);
	ck_assert_int_eq(job.machine.outcome, cases[_i].outcome);
	ck_assert(job.machine.needs_proof == (cases[_i].outcome == JOB_UNCERTAIN));
}

START_TEST(a_stale_view_is_replaced_only_once)
{
	job_reach(STEP_BEGIN_VIEW);
	job_suffer(STALE_VIEW);
	job_suffer(STALE_VIEW);
	ck_assert(job_is_at(&job, STEP_FINISH) && job.machine.outcome == JOB_FAILED);
}

START_TEST(a_stopped_job_that_loses_its_view_keeps_its_outcome)
{
	job_reach(STEP_RUN);
	job_suffer(DEADLINE);
	job_suffer(VIEW_LOSS);
	ck_assert_int_eq(job.machine.outcome, JOB_TIMED_OUT);
	ck_assert_str_eq(job.machine.reason,
			 "timed out after 30 s, and its last writes may be lost: the view ended");
}

START_TEST(a_stopped_job_that_loses_a_backlog_is_uncertain)
{
	struct meter meter = { .counts[METER_BACKLOG_CHANGES] = 1 };

	view.meter.shared = &meter;
	job_reach(STEP_RUN);
	job_suffer(DEADLINE);
	job_suffer(VIEW_LOSS);
	view.meter.shared = NULL;
	ck_assert_int_eq(job.machine.outcome, JOB_UNCERTAIN);
	ck_assert_str_eq(job.machine.reason,
			 "timed out after 30 s, and what it wrote may be incomplete: the view ended");
}

static const struct {
	enum job_step step;
	enum mishap mishap;
	const char *unsent, *reason;
} unsent_cases[] = {
	{ STEP_GRACE, CANCEL, "{\"count\": 1, \"paths\": [\"a\"], \"error\": \"full\"}",
	  "what it wrote is incomplete: \"a\" could not be sent to the volume: full" },
	{ STEP_RUN, DEADLINE,
	  "{\"count\": 200, \"paths\": [\"a\", \"b\", \"c\", \"d\"], \"error\": \"full\"}",
	  "timed out after 30 s, and what it wrote is incomplete: \"a\", \"b\", \"c\" and 197 more could not "
	  "be sent to the volume: full" },
	{ STEP_RUN, CANCEL, "{\"count\": 2, \"paths\": [], \"error\": \"full\"}",
	  "canceled, and what it wrote is incomplete: some changes could not be sent to the volume: full" },
};

START_TEST(unsent_changes_make_any_job_uncertain)
{
	AUTO(json_decref)
	json_t *reply = json_pack("{s:o}", "unsent", json_loads(unsent_cases[_i].unsent, 0, NULL));
	struct fault fault;

	job_reach(unsent_cases[_i].step);
	job_suffer(unsent_cases[_i].mishap);
	ck_assert_int_eq(view_reply_check_sent(reply, &fault), -EIO);
	job_lose_writes(&job, &fault);
	ck_assert_int_eq(job.machine.outcome, JOB_UNCERTAIN);
	ck_assert_str_eq(job.machine.reason, unsent_cases[_i].reason);
}

/* Fires the deadline's timer at once. Returns whether the job is still at that step. */
static bool deadline_looks(enum job_step step)
{
	job.machine.deadline.timer.callback(job.machine.deadline.timer.data);
	return job_is_at(&job, step);
}

static const enum job_step sending_steps[] = { STEP_BEGIN_VIEW, STEP_BUILD, STEP_ATTACH_VIEW, STEP_KILL,
					       STEP_END_VIEW };

START_TEST(a_deadline_counts_from_the_last_sending)
{
	enum job_step step = sending_steps[_i];
	struct meter meter = { 0 };
	int looks = 1;

	view.meter.shared = &meter;
	job_reach(step);
	for (int i = 0; i < 100; i++) {
		meter.counts[i < 50 ? METER_SENT : METER_SENT_BYTES]++;
		ck_assert(deadline_looks(step));
	}
	while (looks < 100 && deadline_looks(step))
		looks++;
	view.meter.shared = NULL;
	ck_assert_int_eq(looks, 8);
}

START_TEST(sending_does_not_put_off_a_timeout)
{
	struct meter meter = { 0 };

	view.meter.shared = &meter;
	job_reach(STEP_RUN);
	meter.counts[METER_SENT]++;
	ck_assert(!deadline_looks(STEP_RUN));
	view.meter.shared = NULL;
}

/* Other ways for a step to end, as far as its row has them. */
static void step_branches(uint64_t *seed)
{
	static const enum job_event others[] = { EVENT_FAILED,         EVENT_LEASE_ELSEWHERE,
						 EVENT_NEEDS_APPROVAL, EVENT_NO_SPARE,
						 EVENT_SANDBOX_GONE,   EVENT_IS_UNDO,
						 EVENT_UNDO_UNFINISHED };
	enum job_event event = others[unit_random(seed, COUNT_OF(others))];

	if (steps[job.machine.step].on[event])
		step_ends(event);
}

/* stand_in_start has the promises that must hold. */
START_TEST(any_run_of_mishaps_ends_safely)
{
	bool was_seen[STEP_COUNT] = { 0 };
	uint64_t seed = 14;

	for (int round = 0; round < 3000; round++) {
		job_set_up();
		while (!job_is_at(&job, STEP_END)) {
			unsigned choice = unit_random(&seed, 4 + round % 24);

			job.sandbox.spare = round % 2 ? (struct spare *)&view : NULL;
			if (choice < MISHAP_COUNT)
				job_suffer(choice);
			else if (choice == MISHAP_COUNT)
				step_branches(&seed);
			else
				step_passes();
			if (round % 24 == 0 && !job_is_at(&job, STEP_END))
				step_passes();
		}
		ck_assert_msg(!is_stored || strstr(path, "finish end") || strstr(path, "ask end"), "%s",
			      path);
		ck_assert(!has_processes && !loop_timer_is_running(&job.machine.deadline.timer));
		for (int step = 1; step < STEP_COUNT; step++)
			was_seen[step] |= strstr(path, steps[step].name) != NULL;
	}
	for (int step = 1; step < STEP_COUNT; step++)
		ck_assert_msg(was_seen[step], "never at %s", steps[step].name);
}

START_TEST(every_row_is_whole)
{
	for (const struct step *step = job_steps + 1; step < job_steps + STEP_COUNT; step++) {
		ck_assert(step->name && step->start);
		ck_assert_msg(!step->deadline_ms == !(step->overdue || step->on[EVENT_DEADLINE]), "%s",
			      step->name);
		ck_assert_msg(!step->instead || !job_steps[step->instead].instead, "%s", step->name);
	}
}

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, each_mishap_leads_where_it_should, 0, COUNT_OF(cases));
	tcase_add_test(tests, a_stale_view_is_replaced_only_once);
	tcase_add_test(tests, a_stopped_job_that_loses_its_view_keeps_its_outcome);
	tcase_add_test(tests, a_stopped_job_that_loses_a_backlog_is_uncertain);
	tcase_add_loop_test(tests, unsent_changes_make_any_job_uncertain, 0, COUNT_OF(unsent_cases));
	tcase_add_loop_test(tests, a_deadline_counts_from_the_last_sending, 0, COUNT_OF(sending_steps));
	tcase_add_test(tests, sending_does_not_put_off_a_timeout);
	tcase_add_test(tests, any_run_of_mishaps_ends_safely);
	tcase_add_test(tests, every_row_is_whole);
}
