/* The report as a table, and the figures and words that the chart shares with it. */
#include <string.h>

#include "api/common/text.h"
#include "tools/bench/report.h"

double figure_at(const json_t *step, const char *series, const char *key)
{
	return json_number_value(json_object_get(json_object_get(step, series), key));
}

/* Three digits, and never an exponent. */
static int places_for(double value)
{
	return value >= 99.95 ? 0 : value >= 9.995 ? 1 : value >= 0.0995 ? 2 : 3;
}

const char *figure_seconds(double seconds, char text[FIGURE_SIZE])
{
	static const char *const units[] = { "s", "ms", "us", "ns" };
	size_t unit = 0;

	for (; seconds < 0.9995 && unit + 1 < COUNT_OF(units); unit++)
		seconds *= 1000;
	snprintf(text, FIGURE_SIZE, "%.*f %s", places_for(seconds), seconds, units[unit]);
	return text;
}

const char *figure_ratio(double ratio, char text[FIGURE_SIZE])
{
	snprintf(text, FIGURE_SIZE, "%.*f", places_for(ratio), ratio);
	return text;
}

void figure_write_setting(FILE *out, const json_t *report)
{
	json_int_t rounds = number_at(report, "rounds");

	fprintf(out, "Medians of %lld round%s; %lld files and one of %.4g MiB; sharing is %s", rounds,
		rounds == 1 ? "" : "s", number_at(report, "files"),
		json_number_value(json_object_get(report, "size_bytes")) / (1 << 20),
		string_is(report, "sharing", "exclusive") ? "exclusive" : "shared");
}

void figure_write_means(FILE *out, const json_t *report, const char *times)
{
	static const char *const kinds[][2] = { { "write", "in jobs: writing" },
						{ "cold", "cold reads" },
						{ "warm", "warm reads" } };
	const json_t *means = json_object_get(report, "workload_geomeans");
	char text[FIGURE_SIZE];

	fprintf(out, "Time against raw (geometric means) on a mount: %s%s",
		figure_ratio(json_number_value(json_object_get(report, "files_geomean")), text), times);
	for (size_t i = 0; json_is_object(means) && i < COUNT_OF(kinds); i++)
		fprintf(out, "%s %s %s%s", i ? "," : ";", kinds[i][1],
			figure_ratio(json_number_value(json_object_get(means, kinds[i][0])), text), times);
	fputc('.', out);
}

const char *figure_heading(const json_t *list, size_t index)
{
	const char *group = string_at(json_array_get(list, index), "group");

	if (index > 0 && strcmp(group, string_at(json_array_get(list, index - 1), "group")) == 0)
		return NULL;
	if (strcmp(group, "files") == 0)
		return "File work on a mount";
	if (strcmp(group, "workloads") == 0)
		return "File work in jobs, until the receipt";
	return strcmp(group, "jobs") == 0 ? "Job starts (raw: bash -c " STEP_SCRIPT ")"
					  : "Latency of one call";
}

static void series_write(FILE *out, const json_t *step, const char *series)
{
	double median = figure_at(step, series, "median");
	char text[FIGURE_SIZE];

	fprintf(out, " %8s ", figure_seconds(median, text));
	if (json_array_size(json_object_get(json_object_get(step, series), "rounds")) < 2)
		fprintf(out, "%6s", "-");
	else
		fprintf(out, "%5.0f%%",
			100 * (figure_at(step, series, "max") - figure_at(step, series, "min")) / median);
}

static void row_write(FILE *out, const json_t *step)
{
	char median[FIGURE_SIZE], min[FIGURE_SIZE], max[FIGURE_SIZE];

	fprintf(out, "  %-23s %-4s", string_at(step, "title"), string_at(step, "cache"));
	series_write(out, step, "raw");
	series_write(out, step, "view");
	fprintf(out, " %6sx  %s-%s\n", figure_ratio(figure_at(step, "ratio", "median"), median),
		figure_ratio(figure_at(step, "ratio", "min"), min),
		figure_ratio(figure_at(step, "ratio", "max"), max));
}

void table_write(FILE *out, const json_t *report)
{
	const json_t *list = json_object_get(report, "steps"), *mount = json_object_get(report, "filesystem");
	AUTO(free) char *volume = text_of(json_object_get(report, "volume"), TEXT_WHOLE);
	AUTO(free) char *type = text_of(json_object_get(mount, "type"), TEXT_WHOLE);
	AUTO(free) char *options = text_of(json_object_get(mount, "options"), TEXT_WHOLE);

	if (volume && type && options)
		fprintf(out, "%s is on %s (%s)\n", volume, type, options);
	figure_write_setting(out, report);
	fprintf(out, "\n\n%30s %8s %6s %8s %6s %7s  %s\n", "", "RAW", "SPREAD", "VIEW", "SPREAD", "RATIO",
		"RANGE");
	for (size_t i = 0; i < json_array_size(list); i++) {
		if (figure_heading(list, i))
			fprintf(out, "%s\n", figure_heading(list, i));
		row_write(out, json_array_get(list, i));
	}
	fputc('\n', out);
	figure_write_means(out, report, "x");
	fputs("\nSpread: the slowest round less the fastest. Ratio: view over raw, round by round.\n"
	      "Warm: just done once. Cold: the data is not in this machine's cache, or a new context.\n",
	      out);
}
