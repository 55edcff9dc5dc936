#include <math.h>
#include <string.h>

#include "base/jsonx.h"
#include "tests/unit/unit.h"
#include "tools/bench/report.h"
#include "tools/bench/stats.h"

static const struct {
	const char *reason;
	size_t count;
	double values[5];
	struct spread spread;
} spreads[] = {
	{ "one round", 1, { 3 }, { 3, 3, 3 } },
	{ "an even count", 4, { 9, 1, 4, 2 }, { 3, 1, 9 } },
	{ "an outlier leaves the median", 5, { 2, 1000, 1, 3, 2 }, { 2, 1, 1000 } },
	{ "differences below 1 sort", 3, { 0.3, 0.1, 0.2 }, { 0.2, 0.1, 0.3 } },
};

START_TEST(spread_is_median_and_range)
{
	struct spread got = stats_spread(spreads[_i].values, spreads[_i].count), want = spreads[_i].spread;

	ck_assert_msg(got.median == want.median && got.min == want.min && got.max == want.max, "%s",
		      spreads[_i].reason);
}
END_TEST

START_TEST(ratios_pair_their_rounds)
{
	struct spread ratio = stats_ratio((double[]){ 2, 30, 200 }, (double[]){ 1, 100, 10 }, 3);

	ck_assert_double_eq(ratio.median, 2); /* the medians' ratio is 3 */
	ck_assert_double_eq(ratio.min, 0.3);
	ck_assert_double_eq(ratio.max, 20);
	ck_assert_double_eq_tol(stats_geomean((double[]){ 0.5, 2, 27 }, 3), 3, 1e-9);
}
END_TEST

static const struct {
	double seconds;
	const char *text;
} figures[] = {
	{ 4.2e-7, "420 ns" },  { 0.00123, "1.23 ms" }, { 0.0009999, "1.00 ms" },
	{ 0.09999, "100 ms" }, { 12.34, "12.3 s" },    { 4321, "4321 s" },
};

START_TEST(figures_have_three_digits)
{
	ck_assert_str_eq(figure_seconds(figures[_i].seconds, (char[FIGURE_SIZE]){ 0 }), figures[_i].text);
}
END_TEST

/* The first step has this ratio, and all others 2. */
static json_t *report_with(double ratio)
{
	static struct timings timings;

	for (size_t i = 0; i < STEP_COUNT; i++) {
		timings.seconds[i][SIDE_RAW][0] = 1;
		timings.seconds[i][SIDE_VIEW][0] = i ? 2 : ratio;
	}
	return report_build(&(struct bench_options){ .rounds = 1, .files = 1 }, "/", false, &timings);
}

static char *written(void (*write)(FILE *, const json_t *), const json_t *report)
{
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	write(out, report);
	ck_assert_int_eq(fclose(out), 0);
	return text;
}

static double number_after(const char *text, const char *label)
{
	ck_assert_ptr_nonnull(strstr(text, label));
	return strtod(strstr(text, label) + strlen(label), NULL);
}

static const double ratios[] = { 1e-9, 0.03, 0.5, 1.5, 4, 700, 1e9 };

START_TEST(bars_are_logarithmic_and_on_the_page)
{
	AUTO(json_decref) json_t *report = report_with(ratios[_i]);
	AUTO(free) char *svg = written(chart_write, report);
	const char *bar = strstr(svg, ratios[_i] > 1 ? "<rect class=\"slower" : "<rect class=\"faster");
	const char *twice = strstr(bar + 1, "<rect class=\"slower");
	double x = number_after(bar, " x=\""), width = number_after(bar, " width=\"");
	double doublings = fabs(log2(ratios[_i]));

	ck_assert_double_eq_tol(width, doublings * number_after(twice, " width=\""), 0.1 + 0.06 * doublings);
	ck_assert_double_eq_tol(ratios[_i] > 1 ? x : x + width, number_after(twice, " x=\""), 0.15);
	ck_assert_double_gt(x, 0);
	ck_assert_double_lt(x + width, number_after(svg, " width=\""));
}
END_TEST

START_TEST(text_stays_text)
{
	AUTO(json_decref) json_t *report = report_with(1);
	json_t *mount = json_pack("{s:s, s:s}", "type", "<b>", "options", "a&b=\"c\"\033[m\xef\xbf\xbf");
	AUTO(free) char *svg = NULL;
	AUTO(free) char *table = NULL;

	json_object_set_new(report, "filesystem", mount);
	svg = written(chart_write, report);
	table = written(table_write, report);
	ck_assert_ptr_nonnull(strstr(svg, "on &#60;b&#62;</text>"));
	ck_assert_ptr_nonnull(strstr(svg, ">a&#38;b=&#34;c&#34;\\x1b[m&#xfffd;</text>"));
	ck_assert_ptr_null(strchr(table, '\033'));
	ck_assert_ptr_null(strchr(table, '%')); /* one round has no spread */
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, spread_is_median_and_range, 0, COUNT_OF(spreads));
	tcase_add_test(tests, ratios_pair_their_rounds);
	tcase_add_loop_test(tests, figures_have_three_digits, 0, COUNT_OF(figures));
	tcase_add_loop_test(tests, bars_are_logarithmic_and_on_the_page, 0, COUNT_OF(ratios));
	tcase_add_test(tests, text_stays_text);
}
