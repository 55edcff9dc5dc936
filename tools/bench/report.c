#include "tools/bench/report.h"

#include <mntent.h>
#include <string.h>
#include <sys/utsname.h>

#include "api/common/text.h"
#include "base/clock.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "build-info.h"
#include "tools/bench/stats.h"

#define MOUNT_LINE_MAX 65536

/* A later mount covers the earlier ones at and beneath its path, so the last that holds the volume counts. */
static json_t *filesystem_describe(const char *volume)
{
	static char line[MOUNT_LINE_MAX];
	FILE *table = setmntent("/proc/self/mounts", "re");
	json_t *found = json_null();
	struct mntent mount;

	while (table && getmntent_r(table, &mount, line, sizeof(line))) {
		/* The root may be listed after what was mounted before it became the root. */
		if (!path_beneath(volume, mount.mnt_dir) ||
		    (strcmp(mount.mnt_dir, "/") == 0 && json_is_object(found)))
			continue;
		json_decref(found);
		found = json_pack("{s:o, s:o, s:o, s:o}", "type", jsonx_string(mount.mnt_type), "source",
				  jsonx_string(mount.mnt_fsname), "mount_point", jsonx_string(mount.mnt_dir),
				  "options", jsonx_string(mount.mnt_opts));
	}
	if (table)
		endmntent(table);
	return found;
}

static json_t *spread_to_json(struct spread spread)
{
	return json_pack("{s:f, s:f, s:f}", "median", spread.median, "min", spread.min, "max", spread.max);
}

static json_t *series_to_json(const double *seconds, size_t rounds)
{
	AUTO(json_decref) json_t *series = spread_to_json(stats_spread(seconds, rounds));
	AUTO(json_decref) json_t *list = json_array();

	for (size_t i = 0; i < rounds; i++) {
		if (json_array_append_new(list, json_real(seconds[i])) < 0)
			return NULL;
	}
	return json_object_set(series, "rounds", list) < 0 ? NULL : TAKE(series);
}

static json_t *steps_to_json(const struct timings *timings, const struct bench_options *options)
{
	AUTO(json_decref) json_t *list = json_array();
	size_t rounds = options->rounds;

	for (int i = 0; i < step_count(options); i++) {
		const double *raw = timings->seconds[i][SIDE_RAW], *view = timings->seconds[i][SIDE_VIEW];
		struct spread ratio = stats_ratio(view, raw, rounds);
		json_t *step = json_pack("{s:s, s:s, s:s, s:s?, s:o, s:o, s:o}", "name", steps[i].name,
					 "group", steps[i].group, "title", steps[i].title, "cache",
					 steps[i].cache, "raw", series_to_json(raw, rounds), "view",
					 series_to_json(view, rounds), "ratio", spread_to_json(ratio));

		if (json_array_append_new(list, step) < 0)
			return NULL;
	}
	return TAKE(list);
}

/* Of the median ratios of a group's steps with that cache, or of all of them for NULL. */
static json_t *geomean_of(const json_t *list, const char *group, const char *cache)
{
	double ratios[STEP_COUNT];
	size_t count = 0;

	for (size_t i = 0; i < json_array_size(list); i++) {
		const json_t *step = json_array_get(list, i);

		if (string_is(step, "group", group) &&
		    (!cache || strcmp(string_at(step, "cache"), cache) == 0))
			ratios[count++] = figure_at(step, "ratio", "median");
	}
	return count ? json_real(stats_geomean(ratios, count)) : NULL;
}

json_t *report_build(const struct bench_options *options, const char *volume, bool is_exclusive,
		     const struct timings *timings)
{
	json_t *list = steps_to_json(timings, options);
	json_t *means = !options->has_workloads
				? json_null()
				: json_pack("{s:o, s:o, s:o}", "write", geomean_of(list, "workloads", ""),
					    "cold", geomean_of(list, "workloads", "cold"), "warm",
					    geomean_of(list, "workloads", "warm"));
	struct utsname host = { 0 };
	char now[CLOCK_TEXT_SIZE];

	uname(&host);
	return json_pack(
		"{s:s, s:s, s:s, s:o, s:I, s:o, s:o, s:s, s:I, s:I, s:I, s:o, s:o, s:o}", "format",
		REPORT_FORMAT, "version", WORKFS_VERSION, "finished_at", clock_format(clock_wall_us(), now),
		"kernel", jsonx_string(host.release), "cpus", (json_int_t)sysconf(_SC_NPROCESSORS_ONLN),
		"volume", jsonx_string(volume), "filesystem", filesystem_describe(volume), "sharing",
		is_exclusive ? "exclusive" : "shared", "rounds", (json_int_t)options->rounds, "files",
		(json_int_t)options->files, "size_bytes", (json_int_t)options->size_bytes, "files_geomean",
		geomean_of(list, "files", NULL), "workload_geomeans", means, "steps", list);
}

void report_write(FILE *out, const json_t *report)
{
	json_dumpf(report, out, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
	fputc('\n', out);
}
