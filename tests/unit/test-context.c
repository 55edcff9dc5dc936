#include <pthread.h>
#include <spawn.h>
#include <sys/wait.h>

#include "fs/context/former-ids.h"
#include "tests/unit/volume-fixture.h"

#define RACERS 6
#define FILE_PATH "a/" CONTEXT_FILE

static struct fault fault;

static const struct {
	const char *id, *cause, *reason;
} ids[] = {
	{ "ctx-abc_1.2", NULL, "every kind of character" },
	{ "a.lock.b", NULL, ".lock matters only at the end" },
	{ "HEAD", NULL, "an ordinary name beneath workfs/" },
	{ "", "empty", "it would name the volume" },
	{ ".workfs", "start", "private state" },
	{ "-a", "start", "it looks like an option" },
	{ "a/b", "only ASCII", "a path" },
	{ "lost+found", "only ASCII", "the filesystem's own folder" },
	{ "caf\xc3\xa9", "only ASCII", "letters are ASCII in any locale" },
	{ "a\n", "only ASCII", "a regex's $ would let this pass" },
	{ "a..b", "git", "a range in git" },
	{ "a.", "git", "git refuses a final dot" },
	{ "a.lock", "git", "git's own lock files" },
};

START_TEST(id_rules)
{
	int r = context_check_id(ids[_i].id, &fault);

	ck_assert_msg((r == 0) == !ids[_i].cause, "%s", ids[_i].reason);
	if (ids[_i].cause)
		ASSERT_FAULT(r, &fault, -EINVAL, ids[_i].cause);
}

START_TEST(longest_id_works_throughout)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	char id[CONTEXT_ID_MAX + 2] = "";

	memset(id, 'a', CONTEXT_ID_MAX);
	context_close(fixture_context(volume, id));
	ASSERT_OK(context_delete(volume, id, &fault), &fault);
	id[CONTEXT_ID_MAX] = 'a';
	ASSERT_FAULT(context_create(volume, id, FIXTURE_DEFAULTS, &fault), &fault, -EINVAL, "128");
}

START_TEST(ids_agree_with_git)
{
	static const char *const pieces[] = { "a", "7", ".", "-", "_", ".lock", "lock", ".LOCK" };
	uint64_t seed = 1;

	for (int round = 0; round < 150; round++) {
		char ref[64] = "refs/heads/workfs/x", *end = strchr(ref, 0);
		char *argv[] = { "git", "check-ref-format", ref, NULL };
		int status;
		pid_t pid;

		for (unsigned left = unit_random(&seed, 5); left > 0; left--)
			end = stpcpy(end, pieces[unit_random(&seed, COUNT_OF(pieces))]);
		ck_assert_int_eq(posix_spawnp(&pid, "git", NULL, NULL, argv, environ), 0);
		ck_assert_int_eq(waitpid(pid, &status, 0), pid);
		ck_assert_msg((status == 0) == (context_check_id(strrchr(ref, '/') + 1, &fault) == 0), "%s",
			      ref);
	}
}

START_TEST(new_context_is_complete_and_private)
{
	AUTO(volume_close) struct volume *volume = (umask(0), fixture_volume());
	AUTO(json_decref) json_t *keys = NULL;

	ck_assert_int_eq(context_create(volume, "a", FIXTURE_DEFAULTS, &fault), 1);
	ck_assert_int_eq(context_create(volume, "a", FIXTURE_DEFAULTS, &fault), 0);
	fixture_shell("cd a && ls -d scripts/ data/ repos/ output/ .scratch/ .home/ >/dev/null");
	ck_assert_int_eq(fixture_count("a"), 7);
	ck_assert_int_eq(fixture_mode(".workfs"), S_IFDIR | 0700);
	ck_assert_int_eq(fixture_mode("a"), S_IFDIR | 0755);
	fixture_expect_text(".workfs/format", "1\n");
	keys = json_load_file(FILE_PATH, 0, NULL);
	ck_assert_int_eq(json_unpack(keys, "{s:s, s:s, s:n, s:s, s:s, s:i, s:i !}", "context_id",
				     &(char *){ 0 }, "agent", &(char *){ 0 }, "namespace", "created_at",
				     &(char *){ 0 }, "last_accessed_at", &(char *){ 0 }, "ttl_days",
				     &(int){ 0 }, "disk_usage_bytes", &(int){ 0 }),
			 0);
	ck_assert_pstr_eq(json_string_value(json_object_get(keys, "agent")), "weather");
	ck_assert_int_eq(json_integer_value(json_object_get(keys, "ttl_days")), 7);
}

static const struct {
	const char *script, *cause;
	int code;
} bad_volumes[] = {
	{ "mkdir .workfs; echo 2 >.workfs/format", "upgrade workfs", -EPROTONOSUPPORT },
	{ "mkdir .workfs; echo 1x >.workfs/format", "version number", -EINVAL },
	{ "mkdir .workfs; touch .workfs/format", "version number", -EINVAL },
	{ "mkdir other; ln -s other .workfs", "a link or a file", -ENOTDIR },
};

START_TEST(bad_volume_is_refused)
{
	struct volume *volume;

	fixture_shell(bad_volumes[_i].script);
	ASSERT_FAULT(volume_open(".", &volume, &fault), &fault, bad_volumes[_i].code, bad_volumes[_i].cause);
	ck_assert_int_eq(fixture_mode(".workfs/contexts"), 0);
}

START_TEST(foreign_folder_is_adopted)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	AUTO(context_close) struct context *context = NULL;
	AUTO(json_decref) json_t *description = NULL;

	fixture_shell("mkdir a b; echo kept >a/notes; printf '{\"own\":1}' >b/.context.json");
	ASSERT_OK(context_describe(volume, "a", &description, &fault), &fault);
	ck_assert_int_eq(json_object_size(description), 7);
	ASSERT_OK(context_open(volume, "a", &context, &fault), &fault);
	ck_assert_int_eq(fixture_count("a"), 1);
	ASSERT_OK(context_prepare(context, FIXTURE_DEFAULTS, &fault), &fault);
	ck_assert_int_eq(fixture_count("a"), 4);
	fixture_expect_text("a/notes", "kept\n");
	ck_assert_int_eq(context_create(volume, "b", FIXTURE_DEFAULTS, &fault), 0);
	ck_assert_int_eq(fixture_count("b"), 3);
	fixture_expect_text("b/" CONTEXT_FILE, "{\"own\":1}");
}

static const struct {
	const char *script, *cause;
	int code;
} non_contexts[] = {
	{ "ln -s other a", "a link or a file", -ENOTDIR },
	{ "ln -s nowhere a", "a link or a file", -ENOTDIR },
	{ "touch a", "a link or a file", -ENOTDIR },
	{ "true", "workfs context", -ENOENT },
};

START_TEST(non_context_is_left_alone)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	const char *cause = non_contexts[_i].cause;
	int code = non_contexts[_i].code;
	struct context *context;
	json_t *description;

	fixture_shell("mkdir other");
	fixture_shell(non_contexts[_i].script);
	ASSERT_FAULT(context_open(volume, "a", &context, &fault), &fault, code, cause);
	ASSERT_FAULT(context_describe(volume, "a", &description, &fault), &fault, code, cause);
	ASSERT_FAULT(context_delete(volume, "a", &fault), &fault, code, cause);
	if (code != -ENOENT)
		ASSERT_FAULT(context_create(volume, "a", FIXTURE_DEFAULTS, &fault), &fault, code, cause);
	ck_assert_int_eq(fixture_count("other"), 0);
	ck_assert_int_eq(fixture_count(".workfs/contexts"), 0);
}

START_TEST(list_is_sorted_and_survives_damage)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	AUTO(json_decref) json_t *list = NULL;
	const char *first, *second, *third, *error, *big;

	fixture_shell(
		"mkdir c a B lost+found .repos x.lock; touch file; ln -s a link; echo { >c/.context.json");
	unit_write_file(FILE_PATH, "{\"context_id\": \"copied\", \"big\": 123456789012345678901234567890}");
	ASSERT_OK(context_list(volume, "", "", 3, &list, &fault), &fault);
	ck_assert_int_eq(json_unpack(json_object_get(list, "contexts"), "[{s:s}, {s:s, s:s}, {s:s, s:s} !]",
				     "context_id", &first, "context_id", &second, "big", &big, "context_id",
				     &third, "error", &error),
			 0);
	ck_assert_str_eq(first, "B");
	ck_assert_str_eq(second, "a");
	ck_assert_str_eq(third, "c");
	ck_assert_str_eq(big, "123456789012345678901234567890");
	ck_assert_ptr_nonnull(strstr(error, "c/.context.json\", line 1"));
}

static const struct {
	const char *script, *cause;
} damages[] = {
	{ "printf '{\\n\"a\": 1,\\n}' >" FILE_PATH, "a/.context.json\", line 3: " },
	{ ": >" FILE_PATH, "empty" },
	{ "echo [] >" FILE_PATH, "JSON object" },
	{ "echo {} >other; ln -s ../other " FILE_PATH, "a link" },
	{ "ln -s nowhere " FILE_PATH, "a link" },
	{ "mkfifo " FILE_PATH, "not a regular file" },
	{ "mkdir " FILE_PATH, "not a regular file" },
	{ "truncate -s 1G " FILE_PATH, "over the limit" },
};

START_TEST(damaged_file_is_kept_and_stops_no_job)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	AUTO(json_decref) json_t *changes = json_pack("{s:i}", "ttl_days", 1);
	AUTO(context_close) struct context *context = NULL;
	struct stat before, after;
	json_t *description;

	fixture_shell("mkdir a");
	fixture_shell(damages[_i].script);
	ck_assert_int_eq(lstat(FILE_PATH, &before), 0);
	context = fixture_context(volume, "a");
	ck_assert_ptr_nonnull(freopen("log", "w", stderr));
	ASSERT_OK(context_prepare(context, FIXTURE_DEFAULTS, &fault), &fault);
	ck_assert_int_lt(context_update(context, changes, &fault), 0);
	ck_assert_int_lt(context_describe(volume, "a", &description, &fault), 0);
	ck_assert_msg(strstr(fault.text, damages[_i].cause), "%s", fault.text);
	ck_assert_int_eq(lstat(FILE_PATH, &after), 0);
	ck_assert(before.st_ino == after.st_ino && before.st_size == after.st_size);
}

START_TEST(update_keeps_every_other_byte)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	AUTO(context_close) struct context *context = fixture_context(volume, "a");
	AUTO(json_decref) json_t *changes = json_pack("{s:i, s:b}", "ttl_days", 30, "new", 1);

	unit_write_file(FILE_PATH,
			"\xef\xbb\xbf{\"z\": 0.10, \"ttl_days\":7,\r\n\"n\": [99999999999999999999]}");
	ck_assert_int_eq(chmod(FILE_PATH, 0660), 0);
	ASSERT_OK(context_update(context, changes, &fault), &fault);
	fixture_expect_text(FILE_PATH, "\xef\xbb\xbf{\"z\": 0.10, \"ttl_days\":30,\r\n"
				       "\"n\": [99999999999999999999],\r\n  \"new\": true}");
	ck_assert_int_eq(fixture_mode(FILE_PATH), S_IFREG | 0660);
	ck_assert_int_eq(fixture_count("a"), 7);
}

static const struct {
	const char *script;
	bool is_rewritten;
	const char *reason;
} access_times[] = {
	{ "date -u +'{\"last_accessed_at\": \"%FT%TZ\"}'", false, "recent" },
	{ "date -u +'{\"last_accessed_at\": \"%FT%T.%6N+00:00\"}'", false, "recent, as Python writes it" },
	{ "date -u -d tomorrow +'{\"last_accessed_at\": \"%FT%TZ\"}'", false, "it never moves back" },
	{ "date -u -d '2 minutes ago' +'{\"last_accessed_at\": \"%FT%TZ\"}'", true, "stale" },
	{ "echo '{\"last_accessed_at\": 5}'", true, "not a time" },
	{ "echo {}", true, "absent" },
};

START_TEST(access_time_is_written_only_when_stale)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	AUTO(context_close) struct context *context = fixture_context(volume, "a");
	AUTO(free) char *before = NULL;
	AUTO(free) char *after = NULL;
	char script[256];

	snprintf(script, sizeof(script), "%s >" FILE_PATH, access_times[_i].script);
	fixture_shell(script);
	before = fixture_read(FILE_PATH);
	ASSERT_OK(context_prepare(context, FIXTURE_DEFAULTS, &fault), &fault);
	after = fixture_read(FILE_PATH);
	ck_assert_msg((strcmp(before, after) != 0) == access_times[_i].is_rewritten, "%s",
		      access_times[_i].reason);
	unit_write_file(FILE_PATH, "{}");
	ASSERT_OK(context_prepare(context, FIXTURE_DEFAULTS, &fault), &fault);
	fixture_expect_text(FILE_PATH, "{}");
}

static const struct {
	const char *spoil, *check;
} spoilers[] = {
	{ "rmdir a/.scratch a/.home", "true" },
	{ "rmdir a/.home; echo kept >a/.home", "grep -q kept a/.home.moved-*" },
	{ "mkdir -m 0 other; rmdir a/.scratch; ln -s ../other a/.scratch",
	  "test -L a/.scratch.moved-* && test $(stat -c %a other) = 0" },
	{ "touch a/.scratch/kept; chmod 0 a/.scratch a/.home a", "test -e a/.scratch/kept" },
};

START_TEST(prepare_mends_what_a_job_spoiled)
{
	AUTO(volume_close) struct volume *volume = (fixture_leave_root(), fixture_volume());
	AUTO(context_close) struct context *context = fixture_context(volume, "a");

	fixture_shell(spoilers[_i / 2].spoil);
	if (_i % 2) {
		context_close(TAKE(context));
		ASSERT_OK(context_open(volume, "a", &context, &fault), &fault);
	}
	ASSERT_OK(context_prepare(context, FIXTURE_DEFAULTS, &fault), &fault);
	ck_assert_int_eq(fixture_mode("a/.scratch"), S_IFDIR | 0700);
	ck_assert_int_eq(fixture_mode("a/.home"), S_IFDIR | 0700);
	fixture_shell(spoilers[_i / 2].check);
}

static const char *const removals[] = {
	"mv a b",
	"mv a b; mkdir a",
	"mv .workfs/contexts/a .workfs/b",
	"mv .workfs/contexts/a/use.lock .workfs/b",
	"mv .workfs b",
};

START_TEST(outside_removal_is_noticed)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	AUTO(context_close) struct context *context = fixture_context(volume, "a");

	ck_assert(context_is_current(context));
	fixture_shell(removals[_i]);
	ck_assert(!context_is_current(context));
}

START_TEST(moved_private_folder_is_not_used)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();

	fixture_shell("mkdir a; mv .workfs .old");
	ASSERT_FAULT(context_create(volume, "b", FIXTURE_DEFAULTS, &fault), &fault, -ESTALE, "workfs stop");
	ASSERT_FAULT(context_delete(volume, "a", &fault), &fault, -ESTALE, "workfs stop");
}

static pthread_barrier_t start;
static _Atomic int creations, next_key;

/* Each racer is a node of its own, from the volume's first use on. */
static void *create_and_update(void *is_shared)
{
	AUTO(volume_close) struct volume *volume = (pthread_barrier_wait(&start), fixture_volume());
	AUTO(context_close) struct context *context = NULL;
	struct fault own;
	int r;

	volume->is_local = !is_shared;
	r = context_create(volume, "a", FIXTURE_DEFAULTS, &own);
	ASSERT_OK(r, &own);
	creations += r;
	ck_assert_int_eq(fixture_count("a"), 7);
	ASSERT_OK(context_open(volume, "a", &context, &own), &own);
	for (int i = 0; i < 5; i++) {
		char key[32];
		AUTO(json_decref) json_t *changes = NULL;

		snprintf(key, sizeof(key), "key%d", next_key++);
		changes = json_pack("{s:i}", key, i);
		ASSERT_OK(context_update(context, changes, &own), &own);
	}
	return NULL;
}

START_TEST(racers_make_one_context_and_lose_no_key)
{
	AUTO(json_decref) json_t *keys = NULL;
	pthread_t threads[RACERS];

	pthread_barrier_init(&start, NULL, RACERS);
	for (int i = 0; i < RACERS; i++)
		ck_assert_int_eq(pthread_create(&threads[i], NULL, create_and_update, i % 2 ? &start : NULL),
				 0);
	for (int i = 0; i < RACERS; i++)
		pthread_join(threads[i], NULL);
	ck_assert_int_eq(creations, 1);
	keys = json_load_file(FILE_PATH, 0, NULL);
	ck_assert_int_eq(json_object_size(keys), 7 + 5 * RACERS);
}

START_TEST(lease_excludes_and_counts)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	AUTO(context_close) struct context *context = fixture_context(volume, "a");
	struct lease *lease, *other;

	for (int generation = 1; generation <= 3; generation++) {
		const char *node = generation % 2 ? "odd \"one\"" : "even";

		ASSERT_OK(lease_take(context, node, "", NULL, &lease, &fault), &fault);
		ck_assert_int_eq(lease->generation, generation);
		ASSERT_FAULT(lease_take(context, "other", "", NULL, &other, &fault), &fault, -EBUSY, node);
		lease_release(lease);
	}
	unit_write_file(".workfs/contexts/a/holder.json", "");
	ASSERT_FAULT(lease_take(context, "other", "", NULL, &other, &fault), &fault, -EUCLEAN, "damaged");
}

START_TEST(a_lease_that_was_confirmed_still_sees_a_successor)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	AUTO(context_close) struct context *context = fixture_context(volume, "a");
	AUTO(lease_release) struct lease *lease = NULL;

	ASSERT_OK(lease_take(context, "one", "", NULL, &lease, &fault), &fault);
	for (int i = 0; i < 2; i++)
		ASSERT_OK(lease_confirm(context, lease, false, &fault), &fault);
	ASSERT_OK(lease_announce(context, lease, "one", "", NULL, &fault), &fault);
	ASSERT_OK(lease_confirm(context, lease, false, &fault), &fault);
	unit_write_file("next", "{\"generation\": 2, \"node\": \"two\", \"inbox\": \"\"}");
	ck_assert_int_eq(rename("next", ".workfs/contexts/a/holder.json"), 0);
	for (int i = 0; i < 2; i++)
		ASSERT_FAULT(lease_confirm(context, lease, false, &fault), &fault, -ENOLINK, "two");
}

START_TEST(former_ids_are_few_valid_and_distinct)
{
	static const char *const names[] = { "a", "b", "c", "d", "../b", ".repos" };
	uint64_t seed = _i + 1;
	size_t count = unit_random(&seed, FORMER_IDS_MAX + 8), range = 4 + unit_random(&seed, 3);
	AUTO(json_decref) json_t *file = json_pack("{s:i, s:[]}", "format", 1, "ids"), *parsed = NULL;
	AUTO(free) char *text = NULL;
	unsigned seen = 0;

	for (size_t i = 0; i < count; i++) {
		unsigned index = unit_random(&seed, range);

		seen |= 1U << index;
		json_array_append_new(json_object_get(file, "ids"), json_string(names[index]));
	}
	text = json_dumps(file, 0);
	parsed = former_ids_parse(text, strlen(text), "a");
	ck_assert_msg(!parsed == (count > FORMER_IDS_MAX || seen >> 4), "%s", text);
	ck_assert_int_eq(json_array_size(parsed), parsed ? __builtin_popcount(seen >> 1) : 0);
}

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, id_rules, 0, COUNT_OF(ids));
	tcase_add_test(tests, longest_id_works_throughout);
	tcase_add_test(tests, ids_agree_with_git);
	tcase_add_test(tests, new_context_is_complete_and_private);
	tcase_add_loop_test(tests, bad_volume_is_refused, 0, COUNT_OF(bad_volumes));
	tcase_add_test(tests, foreign_folder_is_adopted);
	tcase_add_loop_test(tests, non_context_is_left_alone, 0, COUNT_OF(non_contexts));
	tcase_add_test(tests, list_is_sorted_and_survives_damage);
	tcase_add_loop_test(tests, damaged_file_is_kept_and_stops_no_job, 0, COUNT_OF(damages));
	tcase_add_test(tests, update_keeps_every_other_byte);
	tcase_add_loop_test(tests, access_time_is_written_only_when_stale, 0, COUNT_OF(access_times));
	tcase_add_loop_test(tests, prepare_mends_what_a_job_spoiled, 0, 2 * COUNT_OF(spoilers));
	tcase_add_loop_test(tests, outside_removal_is_noticed, 0, COUNT_OF(removals));
	tcase_add_loop_test(tests, racers_make_one_context_and_lose_no_key, 0, 5);
	tcase_add_test(tests, moved_private_folder_is_not_used);
	tcase_add_test(tests, lease_excludes_and_counts);
	tcase_add_test(tests, a_lease_that_was_confirmed_still_sees_a_successor);
	tcase_add_loop_test(tests, former_ids_are_few_valid_and_distinct, 0, 30);
}
