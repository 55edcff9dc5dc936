#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "sched/core/loop.h"
#include "tests/unit/refuse.h"

#define MANY 3000 /* more than either of io_uring's queues holds */

static const enum config_event_loop kinds[] = { CONFIG_LOOP_EPOLL, CONFIG_LOOP_IO_URING };
static struct loop *loop;
static struct fault fault;

struct probe {
	struct loop_watch watch;
	int fd, calls;
	unsigned ready;
	struct probe *rival;
};

static void open_loop(int index)
{
	ASSERT_OK(loop_new(kinds[index], &loop, &fault), &fault);
}

static void quit(void *data)
{
	(void)data;
	loop_quit(loop);
}

static void run_for(int delay_ms)
{
	struct loop_timer timer = { 0 };

	loop_timer_start(&timer, loop, delay_ms, quit, NULL);
	ASSERT_OK(loop_run(loop, &fault), &fault);
	loop_timer_stop(&timer);
}

static void note(void *data, unsigned ready)
{
	struct probe *probe = data;

	probe->calls++;
	probe->ready = ready;
}

static void note_and_quit(void *data, unsigned ready)
{
	note(data, ready);
	loop_quit(loop);
}

static void probe_start(struct probe *probe, int fd, unsigned events, void (*callback)(void *, unsigned))
{
	*probe = (struct probe){ .fd = fd };
	ck_assert_int_eq(loop_watch_start(&probe->watch, loop, fd, events, callback, probe), 0);
}

static int pair(int *other)
{
	int fds[2];

	ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds), 0);
	*other = fds[1];
	return fds[0];
}

static bool has_hung_up(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) == 1;
}

START_TEST(is_level_triggered)
{
	struct probe probe;
	eventfd_t count;

	open_loop(_i);
	ck_assert_str_eq(loop_name(loop), _i ? "io_uring" : "epoll");
	probe_start(&probe, eventfd(0, 0), POLLIN, note);
	run_for(0);
	ck_assert_int_eq(probe.calls, 0);
	eventfd_write(probe.fd, 1);
	for (int turn = 1; turn <= 3; turn++) {
		run_for(0);
		ck_assert_int_eq(probe.calls, turn);
		ck_assert_int_eq(probe.ready, POLLIN);
	}
	eventfd_read(probe.fd, &count);
	run_for(0);
	ck_assert_int_eq(probe.calls, 3);
	loop_free(loop);
}
END_TEST

START_TEST(follows_changes)
{
	struct probe probe;
	int other;

	open_loop(_i);
	probe_start(&probe, pair(&other), POLLIN, note_and_quit);
	run_for(0);
	loop_watch_change(&probe.watch, POLLIN | POLLOUT);
	ASSERT_OK(loop_run(loop, &fault), &fault);
	ck_assert_int_eq(probe.ready, POLLOUT);
	loop_watch_change(&probe.watch, POLLIN);
	run_for(0);
	loop_watch_change(&probe.watch, 0);
	close(other);
	run_for(5);
	ck_assert_msg(probe.calls == 1, "a silent watch hears no hang-up");
	loop_watch_change(&probe.watch, POLLIN);
	ASSERT_OK(loop_run(loop, &fault), &fault);
	ck_assert_int_eq(probe.ready, POLLIN | POLLHUP);
	loop_free(loop);
}
END_TEST

START_TEST(lets_go_of_the_file)
{
	struct probe stopped, left;
	int others[2];

	open_loop(_i);
	probe_start(&stopped, pair(&others[0]), POLLIN, note);
	probe_start(&left, pair(&others[1]), POLLIN, note);
	run_for(0);
	loop_watch_stop(&stopped.watch);
	loop_watch_stop(&stopped.watch);
	close(stopped.fd);
	run_for(0);
	ck_assert(has_hung_up(others[0]));
	loop_free(loop);
	close(left.fd);
	ck_assert(has_hung_up(others[1]));
}
END_TEST

START_TEST(forgets_a_file_that_a_child_shares)
{
	struct probe old, new;
	int other;
	pid_t child;

	open_loop(_i);
	probe_start(&old, pair(&other), POLLIN, note);
	run_for(0);
	child = fork();
	if (child == 0)
		_exit(pause());
	ck_assert_int_gt(child, 0);
	loop_watch_stop(&old.watch);
	close(old.fd);
	probe_start(&new, eventfd(0, 0), POLLIN, note);
	ck_assert_int_eq(new.fd, old.fd);
	ck_assert_int_eq(write(other, "x", 1), 1);
	run_for(5);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	ck_assert_int_eq(old.calls + new.calls, 0);
	eventfd_write(new.fd, 1);
	run_for(0);
	ck_assert_int_eq(new.calls, 1);
	loop_free(loop);
}
END_TEST

static int duels;

static void free_both(void *data, unsigned ready)
{
	struct probe *probe = data;

	(void)ready;
	duels++;
	loop_watch_stop(&probe->rival->watch);
	loop_watch_stop(&probe->watch);
	free(probe->rival);
	free(probe);
}

START_TEST(a_callback_may_free_ready_watches)
{
	struct probe *a = malloc(sizeof(*a)), *b = malloc(sizeof(*b));

	open_loop(_i);
	probe_start(a, eventfd(1, 0), POLLIN, free_both);
	probe_start(b, eventfd(1, 0), POLLIN, free_both);
	a->rival = b;
	b->rival = a;
	run_for(5);
	ck_assert_int_eq(duels, 1);
	loop_free(loop);
}
END_TEST

START_TEST(takes_what_epoll_refuses)
{
	struct probe file, reader, writer;

	open_loop(_i);
	probe_start(&file, open("file", O_RDWR | O_CREAT, 0600), POLLIN, note);
	probe_start(&reader, eventfd(1, 0), POLLIN, note);
	probe_start(&writer, reader.fd, POLLOUT, note);
	run_for(0);
	run_for(0);
	ck_assert(file.calls == 2 && reader.calls == 2 && writer.calls == 2);
	ck_assert(file.ready == POLLIN && reader.ready == POLLIN && writer.ready == POLLOUT);
	ck_assert_int_eq(loop_watch_start(&file.watch, loop, -1, POLLIN, note, &file), -EBADF);
	loop_free(loop);
}
END_TEST

START_TEST(is_fair_to_thousands)
{
	static struct probe probes[MANY];
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
	open_loop(_i);
	for (int i = 0; i < MANY; i++)
		probe_start(&probes[i], eventfd(0, 0), POLLIN, note);
	run_for(0);
	for (int i = 0; i < MANY; i++)
		eventfd_write(probes[i].fd, 1);
	for (int turn = 0; turn < 3; turn++)
		run_for(0);
	for (int i = 0; i < MANY; i++) {
		ck_assert_int_eq(probes[i].calls, 3);
		eventfd_read(probes[i].fd, &(eventfd_t){ 0 });
	}
	run_for(0);
	loop_free(loop);
}
END_TEST

static int64_t cpu_us(const struct rusage *usage)
{
	struct timeval sum;

	timeradd(&usage->ru_utime, &usage->ru_stime, &sum);
	return sum.tv_sec * 1000000 + sum.tv_usec;
}

START_TEST(sleeps_while_idle)
{
	struct itimerspec alarm = { .it_value.tv_nsec = 200000000 };
	static char block[65536];
	struct rusage before, after;
	struct probe waker, silent, stuck;
	int other, reader;

	open_loop(_i);
	probe_start(&silent, pair(&other), POLLIN, note);
	run_for(0);
	loop_watch_change(&silent.watch, 0);
	close(other);
	/* A client that has stopped both sending and reading. */
	probe_start(&stuck, pair(&reader), POLLOUT, note_and_quit);
	while (write(stuck.fd, block, sizeof(block)) > 0)
		;
	shutdown(reader, SHUT_WR);
	probe_start(&waker, timerfd_create(CLOCK_MONOTONIC, 0), POLLIN, note_and_quit);
	timerfd_settime(waker.fd, 0, &alarm, NULL);
	getrusage(RUSAGE_THREAD, &before);
	ASSERT_OK(loop_run(loop, &fault), &fault);
	getrusage(RUSAGE_THREAD, &after);
	ck_assert_int_le(after.ru_nvcsw - before.ru_nvcsw, 2);
	ck_assert_msg(cpu_us(&after) - cpu_us(&before) < 20000, "it spun");
	ck_assert(waker.calls == 1 && stuck.calls == 0);
	loop_watch_stop(&waker.watch);
	while (read(reader, block, sizeof(block)) > 0)
		;
	ASSERT_OK(loop_run(loop, &fault), &fault);
	ck_assert_int_eq(stuck.ready, POLLOUT);
	loop_free(loop);
}
END_TEST

START_TEST(changes_that_cancel_out_make_no_call)
{
	struct probe probe;

	open_loop(0);
	probe_start(&probe, eventfd(0, 0), POLLIN, note);
	run_for(0);
	refuse_system_call(SYS_epoll_ctl, ENOMEM);
	loop_watch_change(&probe.watch, 0);
	loop_watch_change(&probe.watch, POLLIN);
	run_for(0);
	ck_assert_int_eq(probe.calls, 0);
	loop_watch_change(&probe.watch, POLLOUT);
	run_for(0);
	ck_assert_msg(probe.calls == 1, "a change that fails loses no event");
	loop_free(loop);
}
END_TEST

static struct alarm {
	struct loop_timer timer;
	int64_t due_us;
	int fired;
} alarms[500];
static int64_t last_due_us;

static void ring(void *data)
{
	struct alarm *alarm = data;

	ck_assert(!loop_timer_is_running(&alarm->timer));
	ck_assert_int_ge(clock_steady_us(), alarm->due_us);
	ck_assert_int_ge(alarm->due_us, last_due_us);
	last_due_us = alarm->due_us;
	alarm->fired++;
}

START_TEST(timers_fire_once_and_in_order)
{
	int expected[COUNT_OF(alarms)] = { 0 };
	uint64_t seed = 7;

	open_loop(_i);
	for (int step = 0; step < 5000; step++) {
		unsigned i = unit_random(&seed, COUNT_OF(alarms));

		expected[i] = unit_random(&seed, 3) > 0;
		if (expected[i])
			loop_timer_start(&alarms[i].timer, loop, unit_random(&seed, 20), ring, &alarms[i]);
		else
			loop_timer_stop(&alarms[i].timer);
		alarms[i].due_us = alarms[i].timer.due_us;
	}
	run_for(20);
	for (size_t i = 0; i < COUNT_OF(alarms); i++)
		ck_assert_int_eq(alarms[i].fired, expected[i]);
	loop_free(loop);
}
END_TEST

static void ring_again(void *data)
{
	alarms[0].fired++;
	loop_timer_start(&alarms[0].timer, loop, 0, ring_again, data);
}

START_TEST(timers_starve_nothing)
{
	open_loop(_i);
	loop_timer_start(&alarms[0].timer, loop, -5, ring_again, NULL);
	loop_timer_start(&alarms[1].timer, loop, INT64_MAX, ring, &alarms[1]);
	run_for(0);
	ck_assert_int_eq(alarms[0].fired, 1);
	ck_assert(loop_timer_is_running(&alarms[1].timer));
	loop_free(loop);
}
END_TEST

static const struct {
	unsigned call, error;
	const char *reason;
} blocks[] = {
	{ SYS_io_uring_setup, EPERM, "Docker's profile" },
	{ SYS_io_uring_setup, ENOSYS, "gVisor" },
	{ SYS_io_uring_enter, EPERM, "a ring that can be made but not used" },
	{ SYS_io_uring_enter, ENOSYS, "the same, as an unknown call" },
};

START_TEST(falls_back_to_epoll)
{
	struct probe probe;

	ASSERT_OK(loop_new(CONFIG_LOOP_AUTO, &loop, &fault), &fault);
	ck_assert_str_eq(loop_name(loop), "io_uring");
	loop_free(loop);
	refuse_system_call(blocks[_i].call, blocks[_i].error);
	ck_assert_int_eq(loop_new(CONFIG_LOOP_IO_URING, &loop, &fault), -(int)blocks[_i].error);
	ck_assert_ptr_nonnull(strstr(fault.remedy, "event_loop"));
	ASSERT_OK(loop_new(CONFIG_LOOP_AUTO, &loop, &fault), &fault);
	ck_assert_msg(strcmp(loop_name(loop), "epoll") == 0, "%s", blocks[_i].reason);
	probe_start(&probe, eventfd(1, 0), POLLIN, note);
	run_for(0);
	ck_assert_int_eq(probe.calls, 1);
	loop_free(loop);
}
END_TEST

void unit_register(TCase *tests)
{
	int count = COUNT_OF(kinds);

	if (syscall(SYS_io_uring_setup, 0, NULL) < 0 && (errno == EPERM || errno == ENOSYS)) {
		puts("SKIP: the io_uring tests, because it is blocked here");
		count = 1;
	} else {
		tcase_add_loop_test(tests, falls_back_to_epoll, 0, COUNT_OF(blocks));
	}
	tcase_add_loop_test(tests, is_level_triggered, 0, count);
	tcase_add_loop_test(tests, follows_changes, 0, count);
	tcase_add_loop_test(tests, lets_go_of_the_file, 0, count);
	tcase_add_loop_test(tests, forgets_a_file_that_a_child_shares, 0, count);
	tcase_add_loop_test(tests, a_callback_may_free_ready_watches, 0, count);
	tcase_add_loop_test(tests, takes_what_epoll_refuses, 0, count);
	tcase_add_loop_test(tests, is_fair_to_thousands, 0, count);
	tcase_add_loop_test(tests, sleeps_while_idle, 0, count);
	tcase_add_loop_test(tests, timers_fire_once_and_in_order, 0, count);
	tcase_add_loop_test(tests, timers_starve_nothing, 0, count);
	tcase_add_test(tests, changes_that_cancel_out_make_no_call);
}
