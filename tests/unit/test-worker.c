#include <pthread.h>
#include <signal.h>

#include "sched/core/worker.h"
#include "tests/unit/unit.h"

#define CROWD 300

static const enum config_event_loop kinds[] = { CONFIG_LOOP_EPOLL, CONFIG_LOOP_AUTO };
static struct loop *loop;
static struct workers *workers;
static struct fault fault;
static pthread_barrier_t barrier;

struct line {
	struct lane lane;
	int submitted, worked, done;
};

struct chore {
	struct task task;
	struct line *line;
	int number, worked_as, repeats;
	pid_t thread;
	bool signals_blocked;
};

static struct chore chores[CROWD];

/* Stands in front of the C library's, because no limit on threads binds root. */
static int threads_left = INT32_MAX;
int __real_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
			  void *data);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
			  void *data);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
			  void *data)
{
	if (threads_left == 0)
		return EAGAIN;
	threads_left--;
	return __real_pthread_create(thread, attributes, run, data);
}

static void start(int index)
{
	ASSERT_OK(loop_new(kinds[index], &loop, &fault), &fault);
	ASSERT_OK(workers_new(loop, &workers, &fault), &fault);
}

static void drain(void)
{
	ASSERT_OK(loop_run(loop, &fault), &fault);
	ck_assert_uint_eq(workers_pending(workers), 0);
}

static void finish(void)
{
	workers_free(workers);
	loop_free(loop);
}

static void work(struct task *task)
{
	struct chore *chore = CONTAINER_OF(task, struct chore, task);
	sigset_t blocked;

	pthread_sigmask(SIG_BLOCK, NULL, &blocked);
	chore->signals_blocked = sigismember(&blocked, SIGTERM) && sigismember(&blocked, SIGCHLD);
	chore->thread = gettid();
	if (chore->line)
		chore->worked_as = chore->line->worked++;
}

static void work_together(struct task *task)
{
	work(task);
	pthread_barrier_wait(&barrier);
}

static void submit(struct chore *chore, struct line *line, void (*function)(struct task *task));

static void done(struct task *task)
{
	struct chore *chore = CONTAINER_OF(task, struct chore, task);

	ck_assert(chore->signals_blocked && chore->thread != gettid());
	if (chore->line)
		ck_assert(chore->worked_as == chore->number && chore->line->done++ == chore->number);
	if (chore->repeats-- > 0)
		submit(chore, chore->line, work);
	if (workers_pending(workers) == 0)
		loop_quit(loop);
}

static void submit(struct chore *chore, struct line *line, void (*function)(struct task *task))
{
	chore->task.work = function;
	chore->task.done = done;
	chore->line = line;
	chore->number = line ? line->submitted++ : 0;
	task_submit(workers, line ? &line->lane : NULL, &chore->task);
}

START_TEST(lanes_keep_their_order)
{
	static struct line lines[7];
	uint64_t seed = 3;
	int total = 0;

	start(_i);
	for (int i = 0; i < CROWD; i++) {
		chores[i].repeats = 9;
		submit(&chores[i], &lines[unit_random(&seed, COUNT_OF(lines))], work);
	}
	ck_assert_uint_eq(workers_pending(workers), CROWD);
	drain();
	for (size_t i = 0; i < COUNT_OF(lines); i++)
		total += lines[i].done;
	ck_assert_int_eq(total, 10 * CROWD);
	finish();
}
END_TEST

START_TEST(hung_tasks_hold_up_no_other)
{
	static struct line lines[CROWD];

	start(_i);
	pthread_barrier_init(&barrier, NULL, CROWD);
	for (int i = 0; i < CROWD; i++)
		submit(&chores[i], i % 2 ? &lines[i] : NULL, work_together);
	drain();
	for (int i = 0; i < 20; i++) {
		submit(&chores[i], NULL, work);
		drain();
		ck_assert_msg(chores[i].thread == chores[0].thread, "the most recently idle thread is used");
	}
	finish();
}
END_TEST

static void free_line(struct task *task)
{
	struct chore *chore = CONTAINER_OF(task, struct chore, task);

	free(chore->line);
	free(chore);
	workers_free(TAKE(workers));
	loop_quit(loop);
}

START_TEST(the_last_done_may_free_everything)
{
	struct chore *chore = malloc(sizeof(*chore));

	start(_i);
	*chore = (struct chore){ .task = { .work = work, .done = free_line },
				 .line = calloc(1, sizeof(struct line)) };
	task_submit(workers, &chore->line->lane, &chore->task);
	ASSERT_OK(loop_run(loop, &fault), &fault);
	ck_assert_ptr_null(workers);
	finish();
}
END_TEST

START_TEST(idle_threads_end)
{
	start(_i);
	workers_set_idle_ms(workers, 1);
	for (int i = 0; i < 3; i++) {
		submit(&chores[i], NULL, work);
		drain();
		while (tgkill(getpid(), chores[i].thread, 0) == 0)
			poll(NULL, 0, 1);
	}
	ck_assert_int_eq(INT32_MAX - threads_left, 3);
	finish();
}
END_TEST

static void allow_one_thread(void *data)
{
	(void)data;
	threads_left = 1;
}

START_TEST(tasks_wait_while_threads_are_refused)
{
	struct loop_timer timer = { 0 };
	struct line line = { 0 };

	start(_i);
	threads_left = 0;
	for (int i = 0; i < 10; i++)
		submit(&chores[i], i % 2 ? &line : NULL, work);
	loop_timer_start(&timer, loop, 70, allow_one_thread, NULL);
	drain();
	for (int i = 0; i < 10; i++)
		ck_assert_int_eq(chores[i].thread, chores[0].thread);
	finish();
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, lanes_keep_their_order, 0, COUNT_OF(kinds));
	tcase_add_loop_test(tests, hung_tasks_hold_up_no_other, 0, COUNT_OF(kinds));
	tcase_add_loop_test(tests, the_last_done_may_free_everything, 0, COUNT_OF(kinds));
	tcase_add_loop_test(tests, idle_threads_end, 0, COUNT_OF(kinds));
	tcase_add_loop_test(tests, tasks_wait_while_threads_are_refused, 0, COUNT_OF(kinds));
}
