/*
 * The report as SVG: a bar for each step's ratio, on a logarithmic axis, so that half and double look alike.
 * It paints its own background, because a page's colours need not be those that the browser prefers.
 */
#include <math.h>
#include <string.h>

#include "api/common/text.h"
#include "tools/bench/report.h"

#define WIDTH 860
#define MARGIN 20
#define RAW_RIGHT 320
#define VIEW_RIGHT 395
#define RATIO_RIGHT 460
#define PLOT_LEFT 495
#define PLOT_RIGHT 825
#define TOP 112
#define ROW 22
#define FOOT 62
#define TICKS_MAX 7
#define POWER_MAX 40
#define TYPE_MAX 24
#define OPTIONS_MAX 110

#define STYLE                                                                                                \
	"text{font:13px sans-serif;fill:#1f2328}.page{fill:#fff;stroke:#d0d7de}.title{font-size:17px}"       \
	".title,.head{font-weight:bold}.note{font-size:11px;fill:#59636e}.end{text-anchor:end}"              \
	".mid{text-anchor:middle}.grid{stroke:#d0d7de}.mark{stroke:#1f2328}"                                 \
	".slower{fill:#e8a15c}.faster{fill:#6cb2f0}\n"                                                       \
	"@media(prefers-color-scheme:dark){text{fill:#e6edf3}.page{fill:#0d1117;stroke:#3d444d}"             \
	".note{fill:#9198a1}.grid{stroke:#3d444d}.mark{stroke:#e6edf3}"                                      \
	".slower{fill:#b5651d}.faster{fill:#1f6feb}}"

/* In powers of two. low and high are multiples of stride, and have 0 between them. */
struct axis {
	int low, high, stride;
};

/* text_of leaves only two characters that XML forbids: U+FFFE and U+FFFF. */
static void text_write(FILE *out, const json_t *value, size_t limit)
{
	AUTO(free) char *text = text_of(value, limit);

	for (const char *at = text; at && *at; at++) {
		if (strchr("&<>\"'", *at)) {
			fprintf(out, "&#%d;", *at);
		} else if (strncmp(at, "\xef\xbf\xbe", 3) == 0 || strncmp(at, "\xef\xbf\xbf", 3) == 0) {
			fputs("&#xfffd;", out);
			at += 2;
		} else {
			fputc(*at, out);
		}
	}
}

static double power_of(double ratio)
{
	return fmin(fmax(log2(ratio), -POWER_MAX), POWER_MAX);
}

static struct axis axis_fit(const json_t *list)
{
	double low = -1, high = 1;
	int stride;

	for (size_t i = 0; i < json_array_size(list); i++) {
		low = fmin(low, power_of(figure_at(json_array_get(list, i), "ratio", "min")));
		high = fmax(high, power_of(figure_at(json_array_get(list, i), "ratio", "max")));
	}
	stride = (int)ceil((high - low) / (TICKS_MAX - 1));
	return (struct axis){ (int)floor(low / stride) * stride, (int)ceil(high / stride) * stride, stride };
}

static double axis_x(const struct axis *axis, double power)
{
	return PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * (power - axis->low) / (axis->high - axis->low);
}

static void axis_write(FILE *out, const struct axis *axis, int bottom)
{
	for (int power = axis->low; power <= axis->high; power += axis->stride) {
		double x = axis_x(axis, power);

		fprintf(out, "<path class=\"%s\" d=\"M%.1f %dV%d\"/>", power ? "grid" : "mark", x, TOP,
			bottom);
		fprintf(out, "<text class=\"note mid\" x=\"%.1f\" y=\"%d\">%s%.0f×</text>\n", x, TOP - 8,
			power < 0 ? "1/" : "", exp2(abs(power)));
	}
}

static void cell_write(FILE *out, const char *class, int right, int y, const char *text, const char *unit)
{
	fprintf(out, "<text class=\"%s end\" x=\"%d\" y=\"%d\">%s%s</text>", class, right, y, text, unit);
}

static void row_write(FILE *out, const json_t *step, const struct axis *axis, int y)
{
	double ratio = figure_at(step, "ratio", "median");
	double one = axis_x(axis, 0), end = axis_x(axis, power_of(ratio));
	double min = axis_x(axis, power_of(figure_at(step, "ratio", "min")));
	double max = axis_x(axis, power_of(figure_at(step, "ratio", "max")));
	char text[FIGURE_SIZE];

	fprintf(out, "<text x=\"%d\" y=\"%d\">", MARGIN + 12, y);
	text_write(out, json_object_get(step, "title"), TEXT_WHOLE);
	if (string_at(step, "cache")[0]) {
		fputs(", ", out);
		text_write(out, json_object_get(step, "cache"), TEXT_WHOLE);
	}
	fputs("</text>", out);
	cell_write(out, "raw", RAW_RIGHT, y, figure_seconds(figure_at(step, "raw", "median"), text), "");
	cell_write(out, "view", VIEW_RIGHT, y, figure_seconds(figure_at(step, "view", "median"), text), "");
	cell_write(out, "head", RATIO_RIGHT, y, figure_ratio(ratio, text), "×");
	fprintf(out, "<rect class=\"%s\" x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"14\"/>",
		ratio > 1 ? "slower" : "faster", fmin(one, end), y - 12, fabs(end - one));
	fprintf(out, "<path class=\"mark\" d=\"M%.1f %dv6m0 -3H%.1fm0 -3v6\" fill=\"none\"/>\n", min, y - 8,
		max);
}

static void head_write(FILE *out, const json_t *report, int height)
{
	const json_t *mount = json_object_get(report, "filesystem");

	fprintf(out,
		CHART_MARK " xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
			   "viewBox=\"0 0 %d %d\" role=\"img\">\n"
			   "<title>workfs bench: time through the view over time on the raw volume</title>\n"
			   "<style>%s</style>\n"
			   "<rect class=\"page\" x=\".5\" y=\".5\" width=\"%d\" height=\"%d\" rx=\"6\"/>\n",
		WIDTH, height, WIDTH, height, STYLE, WIDTH - 1, height - 1);
	fprintf(out, "<text class=\"title\" x=\"%d\" y=\"34\">workfs bench on ", MARGIN);
	text_write(out, json_object_get(mount, "type"), TYPE_MAX);
	fprintf(out, "</text>\n<text x=\"%d\" y=\"56\">", MARGIN);
	figure_write_setting(out, report);
	fprintf(out, "</text>\n<text class=\"note\" x=\"%d\" y=\"74\">", MARGIN);
	text_write(out, json_object_get(mount, "options"), OPTIONS_MAX);
	fputs("</text>\n", out);
	cell_write(out, "note", RAW_RIGHT, TOP - 8, "raw", "");
	cell_write(out, "note", VIEW_RIGHT, TOP - 8, "view", "");
	cell_write(out, "note", RATIO_RIGHT, TOP - 8, "ratio", "");
}

void chart_write(FILE *out, const json_t *report)
{
	const json_t *list = json_object_get(report, "steps");
	struct axis axis = axis_fit(list);
	int y = TOP - 6, bottom = TOP;

	for (size_t i = 0; i < json_array_size(list); i++)
		bottom += figure_heading(list, i) ? 2 * ROW : ROW;
	head_write(out, report, bottom + FOOT);
	axis_write(out, &axis, bottom);
	for (size_t i = 0; i < json_array_size(list); i++) {
		if (figure_heading(list, i)) {
			y += ROW;
			fprintf(out, "<text class=\"head\" x=\"%d\" y=\"%d\">%s</text>\n", MARGIN, y,
				figure_heading(list, i));
		}
		y += ROW;
		row_write(out, json_array_get(list, i), &axis, y);
	}
	fprintf(out, "<text x=\"%d\" y=\"%d\">", MARGIN, bottom + 26);
	figure_write_means(out, report, "×");
	fprintf(out,
		"</text>\n<text class=\"note\" x=\"%d\" y=\"%d\">Bars: time through the view over raw time; "
		"left of 1× the view is faster. Whiskers: the lowest and highest round.</text>\n</svg>\n",
		MARGIN, bottom + 44);
}
