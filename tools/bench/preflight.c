#include "tools/bench/preflight.h"

#include <inttypes.h>
#include <string.h>
#include <sys/statvfs.h>

#include "api/common/text.h"
#include "tools/bench/steps.h"

#define MIB (1 << 20)
/* A context's own files, and for the volume those of all four with their receipts. */
#define CONTEXT_BYTES MIB
#define CONTEXT_INODES 16
#define STATE_BYTES (INT64_C(16) * MIB)
#define STATE_INODES 128

/*
 * The tree is gone before the large file comes, but storage may free its blocks late. The workloads have the
 * tree's archive as well.
 */
static struct footprint side_footprint(const struct bench_options *options)
{
	struct footprint side = tree_footprint(options->files);

	side.bytes *= options->has_workloads ? 2 : 1;
	side.bytes += options->size_bytes + options->files * APPEND_SIZE + CONTEXT_BYTES;
	side.inodes += CONTEXT_INODES;
	return side;
}

int preflight_quota(const struct bench_options *options, const struct config *config, struct fault *fault)
{
	struct footprint need = side_footprint(options);

	if (config->quota_bytes > 0 && config->quota_bytes < need.bytes) {
		fault_say(fault, -EDQUOT, "the run needs a quota of %.1f MiB, and a context gets %.1f MiB",
			  (double)need.bytes / MIB, (double)config->quota_bytes / MIB);
		return fault_remedy(fault, "lower --size or --files, or raise quota_bytes in workfs.json");
	}
	if (config->quota_inodes > 0 && config->quota_inodes < need.inodes) {
		fault_say(fault, -EDQUOT,
			  "the run needs a quota of %" PRId64 " inodes, and a context gets %" PRId64,
			  need.inodes, config->quota_inodes);
		return fault_remedy(fault, "lower --files, or raise quota_inodes in workfs.json");
	}
	return 0;
}

/* A total of 0 is how storage says that it doesn't count. */
int preflight_volume(const struct bench_options *options, const char *volume, struct fault *fault)
{
	struct footprint side = side_footprint(options);
	double bytes = (double)(SIDE_COUNT * side.bytes + STATE_BYTES), free_bytes;
	uint64_t inodes = SIDE_COUNT * side.inodes + STATE_INODES;
	struct statvfs status;

	if (statvfs(volume, &status) < 0)
		return fault_set(fault, -errno, "ask for the free space of \"%s\"", volume);
	free_bytes = (double)status.f_bavail * (double)status.f_frsize;
	if (status.f_blocks > 0 && free_bytes < bytes) {
		fault_say(fault, -ENOSPC, "the run needs %.1f MiB, and \"%s\" has %.1f MiB free", bytes / MIB,
			  volume, free_bytes / MIB);
		return fault_remedy(fault, "lower --size or --files, or free some space");
	}
	if (status.f_files > 0 && status.f_favail < inodes) {
		fault_say(fault, -ENOSPC, "the run needs %" PRIu64 " inodes, and \"%s\" has %ju free", inodes,
			  volume, (uintmax_t)status.f_favail);
		return fault_remedy(fault, "lower --files, or remove some files");
	}
	return 0;
}

int preflight_policy(const struct testbed *testbed, const char *script, struct fault *fault)
{
	AUTO(json_decref) json_t *judgement = NULL;
	const char *decision;

	if (testbed_call(testbed, "policy.check", json_pack("{s:s}", "script", script), &judgement, fault) <
	    0)
		return fault->code;
	decision = string_at(judgement, "decision");
	if (strcmp(decision, "allow") == 0)
		return 0;
	fault_say(fault, -EPERM, "the policy would %s the run's jobs, which run \"%s\": %s",
		  strcmp(decision, "ask") == 0 ? "hold" : "deny", script, string_at(judgement, "why"));
	return fault_remedy(fault, "change settings.json, or give another --config");
}

int preflight_workloads(const struct bench_options *options, const struct config *config,
			const struct testbed *testbed, struct fault *fault)
{
	if (preflight_quota(options, config, fault) < 0 ||
	    preflight_volume(options, testbed->places.volume, fault) < 0)
		return fault->code;
	for (size_t i = STEP_FIRST_WORKLOAD; i < STEP_COUNT; i++) {
		if (preflight_policy(testbed, steps[i].script, fault) < 0)
			return fault->code;
	}
	return 0;
}
