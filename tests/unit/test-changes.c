#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "fs/view/gate/changes.h"
#include "tests/unit/unit.h"

DEFINE_AUTO(changes, changes_free)

static const char *const kinds[] = { "created", "modified", "deleted" };

/* Steps: +created ~modified -deleted from>to from!replaced one=other. The result has the first three forms.
 */
static const struct {
	const char *reason, *steps, *result;
} scripts[] = {
	{ "each kind, sorted", "+b +a ~d/m -x", "+a +b ~d/m -x " },
	{ "a new file stays new when written", "+a ~a", "+a " },
	{ "a temporary file", "+d/a ~d/a -d/a", "" },
	{ "written, then deleted", "~a -a", "-a " },
	{ "deleted and made again", "-a +a", "~a " },
	{ "deleted twice", "-a +a -a", "-a " },
	{ "an editor's save", "+t ~t t!a", "~a " },
	{ "a save with a backup", "a>b +a -b", "~a " },
	{ "a rename", "a>b", "+b -a " },
	{ "a rename over a new file", "+b a!b", "+b -a " },
	{ "a rename undone", "d/a>b b>c c>d/a", "" },
	{ "a rename onto itself", "a!a", "" },
	{ "new files move with their folder", "+d +d/f d>e", "+e +e/f " },
	{ "a written file is new under its folder's new name", "~d/s/f d>e", "+e +e/s/f -d " },
	{ "a deletion keeps the name that existed", "d>e -e/f", "+e -d -d/f " },
	{ "a folder that comes back", "~d/f d>e -e/g e>d", "~d/f -d/g " },
	{ "a name that only starts alike stays", "+dd/f d>e", "+dd/f +e -d " },
	{ "a folder emptied and made again", "-d/f -d/g -d +d +d/f", "~d ~d/f -d/g " },
	{ "scratch and HOME", "+.scratch/a ~.home/b -.home .scratch/a>.home/a +.homework", "+.homework " },
	{ "into scratch", "a>.scratch/a +d +d/f d>.home/d", "-a " },
	{ "out of scratch", ".scratch/a>a .home/b!b", "+a ~b " },
	{ "inside a folder from scratch", ".scratch/d>d ~d/f -d/g", "+d +d/f " },
	{ "an exchange", "a=b", "~a ~b " },
	{ "an exchange undone", "a=d/b d/b=a", "" },
	{ "an exchange with a new file", "+t t=a -t", "~a " },
	{ "an exchange with scratch", "a=.scratch/a", "~a " },
	{ "a name that is not UTF-8", "+\xff\n", "+\xef\xbf\xbd\n " },
};

static void step_apply(struct changes *changes, char *step)
{
	char *sign = strpbrk(step, "+~->!="), kind = *sign;

	*sign = 0;
	if (kind == '+')
		changes_created(changes, sign + 1);
	else if (kind == '~')
		changes_modified(changes, sign + 1);
	else if (kind == '-')
		changes_deleted(changes, sign + 1);
	else if (kind == '=')
		changes_exchanged(changes, step, sign + 1);
	else
		changes_renamed(changes, step, sign + 1, kind == '!');
}

static size_t listed(const json_t *report, const char *kind)
{
	return json_array_size(json_object_get(report, kind));
}

static size_t counted(const json_t *report, const char *kind)
{
	return json_integer_value(json_object_get(json_object_get(report, "counts"), kind));
}

static bool flag(const json_t *report, const char *name)
{
	return json_is_true(json_object_get(report, name));
}

static const char *path_listed(const json_t *report, const char *kind, size_t index)
{
	return json_string_value(json_array_get(json_object_get(report, kind), index));
}

START_TEST(script)
{
	AUTO(changes_free) struct changes *changes = changes_new();
	AUTO(free) char *steps = strdup(scripts[_i].steps);
	AUTO(json_decref) json_t *report = NULL;
	char result[256] = "";
	int size = 0;

	for (char *rest = steps; rest;)
		step_apply(changes, strsep(&rest, " "));
	report = changes_to_json(changes);
	for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
		for (size_t i = 0; i < counted(report, kinds[kind]); i++)
			size += snprintf(result + size, sizeof(result) - size, "%c%s ", "+~-"[kind],
					 path_listed(report, kinds[kind], i));
	}
	ck_assert_msg(strcmp(result, scripts[_i].result) == 0, "%s: %s", scripts[_i].reason, result);
	ck_assert(flag(report, "exact") && !flag(report, "truncated") && !flag(report, "overlapped"));
}
END_TEST

/*
 * The model is a whole filesystem, with the names a, b and c in each folder, three deep. Place 0 is the root,
 * and the children of place p are 3p + 1 to 3p + 3. A place holds a file's number, or 0.
 */
#define PLACES 40
#define PARENT(place) (((place)-1) / 3)

struct model {
	int before[PLACES], now[PLACES], next_file;
	bool written[256];
	char paths[PLACES][8];
};

static void model_start(struct model *model, uint64_t *seed)
{
	*model = (struct model){ .now = { 1 }, .next_file = 2 };
	for (int place = 1; place < PLACES; place++) {
		char *end = mempcpy(model->paths[place], model->paths[PARENT(place)],
				    strlen(model->paths[PARENT(place)]));

		if (PARENT(place))
			*end++ = '/';
		*end = "abc"[(place - 1) % 3];
		if (model->now[PARENT(place)] && unit_random(seed, 3))
			model->now[place] = model->next_file++;
	}
	memcpy(model->before, model->now, sizeof(model->now));
}

static int model_height(const struct model *model, int place)
{
	int most = 0;

	if (place >= PLACES || !model->now[place])
		return 0;
	for (int child = 3 * place + 1; child <= 3 * place + 3; child++) {
		int height = model_height(model, child);

		most = height > most ? height : most;
	}
	return most + 1;
}

static bool model_fits(const struct model *model, int from, int to)
{
	return model_height(model, from) + (int)strlen(model->paths[to]) / 2 <= 3 &&
	       !path_beneath(model->paths[to], model->paths[from]) &&
	       !path_beneath(model->paths[from], model->paths[to]);
}

static void model_swap(struct model *model, int one, int other)
{
	int file;

	if (one >= PLACES || other >= PLACES)
		return;
	file = model->now[one];
	model->now[one] = model->now[other];
	model->now[other] = file;
	for (int i = 1; i <= 3; i++)
		model_swap(model, 3 * one + i, 3 * other + i);
}

/* Does a random operation to both, if a filesystem would allow it. Without folders_move, only leaves move. */
static void model_step(struct model *model, struct changes *changes, uint64_t *seed, bool folders_move)
{
	int from = 1 + (int)unit_random(seed, unit_random(seed, 2) ? 12 : PLACES - 1);
	int to = 1 + (int)unit_random(seed, unit_random(seed, 2) ? 12 : PLACES - 1);
	int height = model_height(model, from), to_height = model_height(model, to);
	bool movable = (folders_move || height == 1) && model->now[PARENT(to)] && model_fits(model, from, to);
	unsigned choice = unit_random(seed, 6);

	if (height == 0) {
		if (!model->now[PARENT(from)])
			return;
		model->now[from] = model->next_file++;
		changes_created(changes, model->paths[from]);
	} else if (choice == 0) {
		model->written[model->now[from]] = true;
		changes_modified(changes, model->paths[from]);
	} else if (choice == 1 && height == 1) {
		model->now[from] = 0;
		changes_deleted(changes, model->paths[from]);
	} else if (choice == 2 && movable && to_height > 0 && (folders_move || to_height == 1) &&
		   model_fits(model, to, from)) {
		model_swap(model, from, to);
		changes_exchanged(changes, model->paths[from], model->paths[to]);
	} else if (movable && to_height <= 1) {
		model->now[to] = 0;
		model_swap(model, from, to);
		changes_renamed(changes, model->paths[from], model->paths[to], to_height == 1);
	}
}

static const char *model_kind(const struct model *model, int place)
{
	int before = model->before[place], now = model->now[place];

	if (!before || !now)
		return now ? "created" : before ? "deleted" : "none";
	return before != now || model->written[now] ? "modified" : "none";
}

static const char *report_kind(const json_t *report, const char *path)
{
	for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
		for (size_t i = 0; i < listed(report, kinds[kind]); i++) {
			if (strcmp(path_listed(report, kinds[kind], i), path) == 0)
				return kinds[kind];
		}
	}
	return "none";
}

/* Where whole folders move, a listed folder speaks for what lies beneath it. Otherwise the lists are exact.
 */
static bool model_allows(const struct model *model, int place, const char *said, bool folders_move)
{
	int above = PARENT(place);

	if (strcmp(said, model_kind(model, place)) == 0)
		return true;
	while (above && model->before[above] == model->now[above])
		above = PARENT(above);
	if (!folders_move || !above)
		return false;
	if (strcmp(said, "none") == 0)
		return !model->written[model->now[place]];
	return model->before[place] && model->now[place] && model->before[place] != model->now[place];
}

START_TEST(agrees_with_a_model)
{
	for (uint64_t round = 0; round < 2000; round++) {
		AUTO(changes_free) struct changes *changes = changes_new();
		AUTO(json_decref) json_t *report = NULL;
		uint64_t seed = round;
		struct model model;

		model_start(&model, &seed);
		for (unsigned steps = unit_random(&seed, 200); steps > 0; steps--)
			model_step(&model, changes, &seed, _i);
		report = changes_to_json(changes);
		for (int place = 1; place < PLACES; place++) {
			const char *said = report_kind(report, model.paths[place]);

			if (!model_allows(&model, place, said, _i))
				ck_abort_msg("seed %d: %s is %s, not %s", (int)round, model.paths[place],
					     model_kind(&model, place), said);
		}
	}
}
END_TEST

static void repeat(void (*log)(struct changes *, const char *), struct changes *changes, int first, int count)
{
	char path[32];

	for (int i = first; i < first + count; i++) {
		snprintf(path, sizeof(path), "file-%d", i);
		log(changes, path);
	}
}

START_TEST(lists_are_capped_and_counts_are_not)
{
	AUTO(changes_free) struct changes *changes = changes_new();
	AUTO(json_decref) json_t *report = NULL;

	repeat(changes_created, changes, 0, 100000);
	changes_deleted(changes, "precious");
	changes_overlapped(changes);
	report = changes_to_json(changes);
	ck_assert_uint_eq(counted(report, "created"), 100000);
	ck_assert_uint_eq(listed(report, "created"), CHANGES_LIST_LIMIT - 1);
	ck_assert_str_eq(path_listed(report, "deleted", 0), "precious");
	ck_assert(flag(report, "truncated") && flag(report, "exact") && flag(report, "overlapped"));
}
END_TEST

START_TEST(past_its_memory_it_says_so)
{
	AUTO(changes_free) struct changes *changes = changes_new();
	AUTO(json_decref) json_t *report = NULL;

	repeat(changes_modified, changes, 0, 100000);
	changes_renamed(changes, "file-1", "unseen/file", true);
	changes_exchanged(changes, "file-2", "unseen/other");
	report = changes_to_json(changes);
	ck_assert(!flag(report, "exact"));
	ck_assert(counted(report, "modified") > 60000 && counted(report, "modified") < 100000);
}
END_TEST

START_TEST(what_is_undone_takes_no_memory)
{
	AUTO(changes_free) struct changes *changes = changes_new();
	AUTO(json_decref) json_t *report = NULL;
	char path[32];

	for (int i = 0; i < 100000; i++) {
		snprintf(path, sizeof(path), "folder-%d/lock", i);
		changes_created(changes, path);
		changes_renamed(changes, path, "last", i > 0);
	}
	report = changes_to_json(changes);
	ck_assert(flag(report, "exact") && counted(report, "created") == 1);
}
END_TEST

START_TEST(folders_may_nest_without_limit)
{
	AUTO(changes_free) struct changes *changes = changes_new();
	AUTO(json_decref) json_t *report = NULL;

	changes_created(changes, "folder");
	for (int i = 1; i < 100000; i++) {
		changes_created(changes, "outer");
		changes_renamed(changes, "folder", "outer/folder", false);
		changes_renamed(changes, "outer", "folder", false);
	}
	report = changes_to_json(changes);
	ck_assert_uint_eq(counted(report, "created"), 100000);
	ck_assert_uint_eq(listed(report, "created"), PATH_MAX / strlen("folder/"));
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, script, 0, COUNT_OF(scripts));
	tcase_add_loop_test(tests, agrees_with_a_model, false, true + 1);
	tcase_add_test(tests, lists_are_capped_and_counts_are_not);
	tcase_add_test(tests, past_its_memory_it_says_so);
	tcase_add_test(tests, what_is_undone_takes_no_memory);
	tcase_add_test(tests, folders_may_nest_without_limit);
}
