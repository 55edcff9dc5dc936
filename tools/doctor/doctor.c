#include "tools/doctor/doctor.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "tools/client/print.h"

#define CLEAN_UP_MS 1000

/*
 * The child keeps none of the caller's pipes, which would stay open if it became unkillable. It has a
 * session of its own, so that it finishes and tidies up if we are interrupted, and an alarm in case it then
 * hangs.
 */
static void child_detach(int64_t limit_ms)
{
	int null_fd = open("/dev/null", O_RDWR);
	sigset_t none;

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(null_fd, fd);
	closefrom(STDERR_FILENO + 1);
	setsid();
	umask(022);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGALRM, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	alarm((unsigned)(limit_ms / 1000) + 2);
}

/* -ETIMEDOUT: it was killed, and may not have died. SIGCHLD is blocked. */
static int child_await(pid_t pid, int64_t limit_ms)
{
	int64_t end_us = clock_steady_us() + limit_ms * 1000;
	sigset_t child;

	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	while (waitpid(pid, NULL, WNOHANG) == 0) {
		int64_t left_us = end_us - clock_steady_us();

		if (left_us <= 0) {
			kill(pid, SIGKILL);
			return -ETIMEDOUT;
		}
		sigtimedwait(&child, NULL, &(struct timespec){ left_us / 1000000, left_us % 1000000 * 1000 });
	}
	return 0;
}

/* Without paths, it only cleans up. */
static int child_run(const struct check_paths *paths, struct outcome *outcome, int64_t limit_ms)
{
	pid_t pid = errno_result(fork());

	if (pid != 0)
		return pid < 0 ? pid : child_await(pid, limit_ms);
	child_detach(limit_ms);
	if (paths)
		checks_run(paths, outcome);
	else
		checks_clean_up(outcome, &(struct fault){ 0 });
	_exit(0);
}

static json_t *row_new(int id, const struct finding *finding)
{
	static const char *const results[] = { "passed", "warning", "not tried" };
	const char *remedy = finding->fault.remedy;

	return json_pack("{s:s, s:s, s:o, s:o}", "check", check_name(id), "result",
			 finding->verdict < 0 ? "failed" : results[finding->verdict], "detail",
			 jsonx_string(finding->fault.text), "remedy",
			 jsonx_string(remedy[0] ? remedy : NULL));
}

/* For the check at which the run stopped, and those after it. */
static void finding_supply(struct finding *finding, int id, int stopped_at, int64_t waited_ms)
{
	struct fault *fault = &finding->fault;

	if (id > stopped_at) {
		finding->verdict =
			verdict_say(fault, VERDICT_NOT_TRIED, "stopped at %s", check_name(stopped_at));
	} else if (waited_ms > 0) {
		fault_say(fault, -ETIMEDOUT, "no answer within %g s of the start", (double)waited_ms / 1000);
		finding->verdict = fault_remedy(
			fault, "check the volume's server and the network to it, or raise --deadline");
	} else {
		finding->verdict = check_died(fault);
	}
}

/* waited_ms is 0 unless the run was out of time. */
static json_t *report_new(const struct outcome *outcome, int done, int64_t waited_ms)
{
	AUTO(json_decref) json_t *rows = json_array();
	bool is_ready = true;

	for (int id = 0; id < CHECK_COUNT; id++) {
		struct finding finding;

		if (id < done)
			finding = outcome->findings[id];
		else
			finding_supply(&finding, id, done, waited_ms);
		is_ready = is_ready && finding.verdict >= 0;
		if (json_array_append_new(rows, row_new(id, &finding)) < 0)
			return NULL;
	}
	return json_pack("{s:b, s:O}", "ready", is_ready, "checks", rows);
}

static void report_print(const json_t *report)
{
	static const struct column columns[] = {
		{ "CHECK", "check" }, { "RESULT", "result" }, { "DETAIL", "detail" }, { 0 }
	};
	const json_t *rows = json_object_get(report, "checks");

	print_table(columns, rows);
	putchar('\n');
	for (size_t i = 0; i < json_array_size(rows); i++) {
		if (string_at(json_array_get(rows, i), "remedy")[0])
			print_sentence("{check}: {remedy}", json_array_get(rows, i));
	}
	puts(json_is_true(json_object_get(report, "ready")) ? "ready: jobs can run" : "not ready");
}

int doctor_examine(const struct doctor_options *options, struct fault *fault)
{
	struct outcome *outcome =
		mmap(NULL, sizeof(*outcome), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	AUTO(json_decref) json_t *report = NULL;
	sigset_t child;
	int r, done;

	if (outcome == MAP_FAILED)
		return fault_set(fault, -errno, "make room for the findings");
	signal(SIGCHLD, SIG_DFL);
	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child, NULL);
	r = child_run(&options->paths, outcome, options->deadline_ms);
	done = outcome->done;
	if (outcome->in_runtime.name[0] || outcome->on_volume.name[0])
		child_run(NULL, outcome, CLEAN_UP_MS);
	report = report_new(outcome, done, r == -ETIMEDOUT ? options->deadline_ms : 0);
	munmap(outcome, sizeof(*outcome));
	if (r < 0 && r != -ETIMEDOUT)
		return fault_set(fault, r, "start a process for the checks");
	if (!report)
		return fault_set(fault, -ENOMEM, "build the report");
	if (options->json)
		print_json(report);
	else
		report_print(report);
	if (fflush(stdout) != 0)
		return fault_set(fault, -errno, "write to standard output");
	return json_is_true(json_object_get(report, "ready"));
}
