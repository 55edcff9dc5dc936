#include "tools/bench/bench.h"

#include <signal.h>
#include <string.h>

#include "base/jsonx.h"
#include "base/tree.h"
#include "fs/volume/lock-reach.h"
#include "tools/bench/halt.h"
#include "tools/bench/preflight.h"
#include "tools/bench/report.h"
#include "tools/bench/save.h"
#include "tools/client/print.h"
#include "tools/client/progress.h"

#define DEFAULT_ROUNDS 5
#define DEFAULT_FILES 500
#define DEFAULT_SIZE (32 << 20)
#define DEFAULT_REPORT "workfs-bench.json"
#define DEFAULT_CHART "workfs-bench.svg"

struct run {
	struct bench_options options;
	struct target targets[2];
	struct places places;
	struct config *config;
	struct testbed testbed;
	struct timings timings;
	json_t *report;
};

static void run_tell(const struct run *run, int round, int index)
{
	AUTO(json_decref) json_t *progress = NULL;
	int rounds = (int)run->options.rounds, count = step_count(&run->options);
	char step[64];

	snprintf(step, sizeof(step), "round %d of %d, %s", round + 1, rounds, steps[index].name);
	progress = json_pack("{s:s, s:i, s:i}", "step", step, "done", round * count + index, "total",
			     rounds * count);
	if (isatty(STDERR_FILENO))
		progress_show(progress);
	else if (index == 0 || strcmp(steps[index].group, steps[index - 1].group) != 0)
		dprintf(STDERR_FILENO, "round %d of %d: %s\n", round + 1, rounds, steps[index].group);
}

/* The other steps need less, so their figures are still worth having. fault holds the cause. */
static int run_drop_workloads(struct run *run, struct fault *fault)
{
	progress_clear();
	print_notice("file work in jobs is left out: %s", FAULT_MESSAGE(fault));
	run->options.has_workloads = false;
	return tree_remove(run->testbed.work_fds[SIDE_RAW], TREE_TOP, fault);
}

/* Whichever side goes second meets the other's writeback, so they swap in each round. */
static int run_round(struct run *run, int round, struct fault *fault)
{
	for (int index = 0; index < step_count(&run->options); index++) {
		run_tell(run, round, index);
		halt_check_readers();
		for (int place = 0; place < SIDE_COUNT; place++) {
			enum side side = (round + place) % SIDE_COUNT;
			struct turn turn = { .options = &run->options,
					     .testbed = &run->testbed,
					     .side = side,
					     .dir_fd = run->testbed.work_fds[side],
					     .fault = fault };
			int r = step_time(&steps[index], &turn, &run->timings.seconds[index][side][round]);

			if (r < 0)
				return r == -ENOEXEC && steps[index].script ? run_drop_workloads(run, fault)
									    : r;
		}
	}
	return 0;
}

/* What can be refused without writing to the volume. */
static int run_check(struct run *run, struct fault *fault)
{
	const struct bench_options *options = &run->options;

	run->targets[0] = (struct target){ options->report, "--report", REPORT_MARK, report_write };
	run->targets[1] = (struct target){ options->chart, "--chart", CHART_MARK, chart_write };
	if (save_check(run->targets, fault) < 0 ||
	    places_find(&run->places, options->volume, options->config, true, fault) < 0 ||
	    config_load(run->places.config, &run->config, fault) < 0 ||
	    preflight_quota(options, run->config, fault) < 0)
		return fault->code;
	if (lock_reach_check(run->places.volume, run->config->is_single_node, fault) == -ENOLCK)
		return fault_wrap(fault, "use \"%s\"", run->places.volume);
	return 0;
}

/* Room is counted once what killed runs left is gone. */
static int run_measure(struct run *run, struct fault *fault)
{
	if (testbed_open(&run->testbed, &run->places, fault) < 0 ||
	    preflight_volume(&run->options, run->places.volume, fault) < 0 ||
	    testbed_start_daemon(&run->testbed, fault) < 0 ||
	    preflight_policy(&run->testbed, STEP_SCRIPT, fault) < 0 ||
	    testbed_mount(&run->testbed, fault) < 0)
		return fault->code;
	run->options.has_workloads = true;
	if (preflight_workloads(&run->options, run->config, &run->testbed, fault) < 0 &&
	    run_drop_workloads(run, fault) < 0)
		return fault->code;
	noise_block();
	for (int round = 0; round < run->options.rounds; round++) {
		if (run_round(run, round, fault) < 0)
			return fault->code;
	}
	run->report =
		report_build(&run->options, run->places.volume, run->config->is_exclusive, &run->timings);
	return run->report ? 0 : fault_set(fault, -ENOMEM, "build the report");
}

/* The figures are printed even if they can't be saved. Returns whether all went well. */
static bool run_publish(const struct run *run)
{
	struct fault fault;
	bool is_well = true;

	for (size_t i = 0; i < COUNT_OF(run->targets); i++) {
		if (save_write(&run->targets[i], run->report, &fault) < 0) {
			print_notice("%s", FAULT_MESSAGE(&fault));
			is_well = false;
		} else if (strcmp(run->targets[i].path, SAVE_NOWHERE) != 0) {
			print_notice("wrote %s", run->targets[i].path);
		}
	}
	(run->options.json ? report_write : table_write)(stdout, run->report);
	if ((fflush(stdout) == 0 && !ferror(stdout)) || errno == EPIPE)
		return is_well;
	fault_set(&fault, errno_result(-1), "write to standard output");
	print_notice("%s", fault.text);
	return false;
}

static int run_fail(const struct run *run, struct fault *fault)
{
	int number = halt_signal();

	if (number)
		fault_say(fault, -EINTR, "stopped by SIG%s, with no results", sigabbrev_np(number));
	if (number != SIGPIPE)
		print_fault(fault, run->options.json);
	return number ? 128 + number : EXIT_FAILURE;
}

static int run_all(struct run *run)
{
	struct fault fault, leftover;
	bool is_clean;
	int r;

	if (run_check(run, &fault) < 0)
		return run_fail(run, &fault);
	halt_catch_signals();
	r = run_measure(run, &fault);
	progress_clear();
	is_clean = testbed_close(&run->testbed, &leftover) == 0;
	if (!is_clean)
		print_notice("%s", FAULT_MESSAGE(&leftover));
	if (r < 0)
		return run_fail(run, &fault);
	return run_publish(run) && is_clean ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int64_t number_or(const json_t *request, const char *key, int64_t otherwise)
{
	return number_at(request, key) > 0 ? number_at(request, key) : otherwise;
}

int bench_main(const char *request_text)
{
	static struct run run = { .testbed = TESTBED_INIT };
	static const char *const keys[] = { "program", "volume", "config", "report", "chart" };
	AUTO(json_decref) json_t *request = json_loads(request_text, 0, NULL);
	char *paths[COUNT_OF(keys)] = { 0 };
	int status = EXIT_FAILURE;

	for (size_t i = 0; i < COUNT_OF(keys); i++)
		jsonx_bytes_get(json_object_get(request, keys[i]), &paths[i]);
	run.options = (struct bench_options){
		.program = paths[0],
		.volume = paths[1],
		.config = paths[2],
		.report = paths[3] ? paths[3] : DEFAULT_REPORT,
		.chart = paths[4] ? paths[4] : DEFAULT_CHART,
		.rounds = number_or(request, "rounds", DEFAULT_ROUNDS),
		.files = number_or(request, "files", DEFAULT_FILES),
		.size_bytes = number_or(request, "size_bytes", DEFAULT_SIZE),
		.json = json_object_get(request, "json"),
	};
	if (run.options.program && run.options.rounds <= BENCH_ROUNDS_MAX &&
	    run.options.size_bytes >= NOISE_SIZE)
		status = run_all(&run);
	else
		print_notice("this program is started by: workfs bench");
	json_decref(run.report);
	if (run.config)
		config_free(run.config);
	for (size_t i = 0; i < COUNT_OF(paths); i++)
		free(paths[i]);
	return status;
}
