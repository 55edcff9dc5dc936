#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/jsonx.h"
#include "sched/store/store.h"
#include "tests/unit/unit.h"

static struct store *store;
static struct fault fault;
static int file_flushes, folder_flushes;

/* These two stand in front of the C library's, for SQLite too, to count flushes. */
int fsync(int fd)
{
	struct stat info;

	if (fstat(fd, &info) == 0 && S_ISDIR(info.st_mode))
		folder_flushes++;
	else
		file_flushes++;
	return (int)syscall(SYS_fsync, fd);
}

int fdatasync(int fd)
{
	return fsync(fd);
}

static void reopen(const char *dir)
{
	store_close(TAKE(store));
	ASSERT_OK(store_open(dir, "demo", &store, &fault), &fault);
}

static struct receipt *sample(int number, size_t output_size)
{
	static const char command[] = "printf\0'\xff\0";
	struct receipt *receipt = receipt_new();
	struct output *output = &receipt->output[STREAM_ERR];

	snprintf(receipt->id, sizeof(receipt->id), "%012x", number);
	memcpy(receipt->context, "demo", 5);
	ck_assert_int_gt(asprintf(&receipt->key, "k'\"; --\xc3\xa9%d", number), 0);
	receipt->command = memcpy(malloc(sizeof(command)), command, sizeof(command));
	receipt->command_size = sizeof(command) - 1;
	receipt->is_argv = true;
	if (output_size > 0)
		*output = (struct output){ malloc(output_size), output_size, output_size / 2, 1LL << 40 };
	for (size_t i = 0; i < output_size; i++)
		output->data[i] = (char)(i * 7);
	return receipt;
}

static int insert(int number, size_t output_size)
{
	AUTO(receipt_free) struct receipt *receipt = sample(number, output_size);

	return store_insert(store, receipt, &fault);
}

static void check_stored(const struct receipt *receipt)
{
	AUTO(receipt_free) struct receipt *found = NULL, *keyed = NULL;
	AUTO(json_decref) json_t *before = receipt_to_json(receipt, true), *after = NULL;

	ASSERT_OK(store_find(store, receipt->id, &found, &fault), &fault);
	ASSERT_OK(store_find_key(store, receipt->key, &keyed, &fault), &fault);
	after = receipt_to_json(found, true);
	ck_assert(json_equal(before, after) && strcmp(keyed->id, receipt->id) == 0);
	ck_assert(receipt->identity ? json_equal(receipt->identity, found->identity) : !found->identity);
	ck_assert_mem_eq(found->command, receipt->command, receipt->command_size + 1);
	ck_assert_mem_eq(found->output[STREAM_ERR].data, receipt->output[STREAM_ERR].data,
			 receipt->output[STREAM_ERR].size);
}

static int count(enum store_filter filter)
{
	struct receipt *receipt;
	int64_t cursor = 0;
	int found = 0, r;

	for (; (r = store_next(store, filter, &cursor, &receipt, &fault)) > 0; found++)
		receipt_free(receipt);
	return r < 0 ? r : found;
}

static void run_sql(const char *sql, bool keep_log)
{
	sqlite3 *db;

	store_close(TAKE(store));
	ck_assert_int_eq(sqlite3_open("receipts.db", &db), SQLITE_OK);
	sqlite3_db_config(db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keep_log, NULL);
	ck_assert_msg(sqlite3_exec(db, sql, NULL, NULL, NULL) == SQLITE_OK, "%s", sqlite3_errmsg(db));
	sqlite3_close(db);
}

START_TEST(keeps_every_field)
{
	AUTO(receipt_free) struct receipt *receipt = sample(1, 100000);

	reopen(_i ? "." : NULL);
	ASSERT_OK(store_insert(store, receipt, &fault), &fault);
	check_stored(receipt);
	receipt->state = JOB_UNCERTAIN;
	receipt->reason = strdup("bad \xff byte");
	receipt->node = strdup("007");
	memset(receipt->nonce, '1', sizeof(receipt->nonce) - 1);
	receipt->exit_code = receipt->stragglers = receipt->output[STREAM_OUT].total = 0;
	receipt->signal = receipt->generation = receipt->timeout_ms = receipt->max_rss_bytes = 9;
	receipt->submitted_us = receipt->started_us = receipt->ended_us = 1LL << 50;
	receipt->user_cpu_us = receipt->system_cpu_us = 5000;
	receipt->changes = json_pack("{s:[s%]}", "created", "a\0b", (size_t)3);
	receipt->identity = json_pack("{s:i}", "pid", 1);
	receipt->recovery = json_string("proof");
	ASSERT_OK(store_update(store, receipt, &fault), &fault);
	if (_i)
		reopen(".");
	check_stored(receipt);
	store_close(store);
}
END_TEST

START_TEST(refuses_what_would_break_a_promise)
{
	AUTO(receipt_free) struct receipt *receipt = sample(1, 0), *other = sample(2, 0);
	struct receipt *found;

	reopen(".");
	ck_assert_int_eq(store_update(store, receipt, &fault), -ENOENT);
	receipt->state = JOB_COMPLETED;
	ASSERT_OK(store_insert(store, receipt, &fault), &fault);
	free(TAKE(receipt->key));
	ck_assert_int_eq(store_insert(store, receipt, &fault), -EEXIST);
	other->key[strlen(other->key) - 1] = '1';
	ck_assert_int_eq(store_insert(store, other, &fault), -EEXIST);
	other->key[0] = '\xff';
	ck_assert_int_eq(store_insert(store, other, &fault), -EINVAL);
	ck_assert_int_eq(store_find(store, other->id, &found, &fault), -ENOENT);
	ck_assert_int_eq(store_find_key(store, "", &found, &fault), -ENOENT);
	ASSERT_OK(store_update(store, receipt, &fault), &fault);
	receipt->state = JOB_UNCERTAIN;
	ck_assert_int_eq(store_update(store, receipt, &fault), -ESTALE);
	for (receipt->id[0] = 'a'; receipt->id[0] < 'c'; receipt->id[0]++)
		ASSERT_OK(store_insert(store, receipt, &fault), &fault);
	ck_assert_int_eq(count(STORE_ALL), 3);
	ck_assert_int_eq(store_open(".", "demo", &(struct store *){ NULL }, &fault), -EBUSY);
	store_close(store);
}
END_TEST

START_TEST(lists_in_order_and_by_filter)
{
	int64_t cursor = 0;

	reopen(".");
	for (int state = 0; state <= JOB_UNCERTAIN; state++) {
		AUTO(receipt_free) struct receipt *receipt = sample(99 - state, 10), *bare = NULL;

		receipt->state = state;
		receipt->identity = state == JOB_UNCERTAIN ? json_object() : NULL;
		ASSERT_OK(store_insert(store, receipt, &fault), &fault);
		ck_assert_int_eq(store_next(store, STORE_ALL_WITHOUT_OUTPUT, &cursor, &bare, &fault), 1);
		ck_assert(!bare->output[STREAM_ERR].data && bare->output[STREAM_ERR].head_size == 5);
		ASSERT_OK(store_update(store, bare, &fault), &fault);
		check_stored(receipt);
	}
	ck_assert_int_eq(count(STORE_UNSETTLED), JOB_COMPLETED + 1);
	run_sql("DELETE FROM outputs", false);
	reopen(".");
	ck_assert_int_eq(count(STORE_ALL_WITHOUT_OUTPUT), JOB_UNCERTAIN + 1);
	ck_assert_int_eq(count(STORE_ALL), -EUCLEAN);
	store_close(store);
}
END_TEST

START_TEST(flushes_once_for_each_change)
{
	AUTO(receipt_free) struct receipt *receipt = sample(2, 1000);

	reopen(".");
	ASSERT_OK(insert(1, 0), &fault);
	ck_assert_int_eq(folder_flushes, 1);
	ck_assert_int_eq(file_flushes, 3);
	ASSERT_OK(store_insert(store, receipt, &fault), &fault);
	receipt->state = JOB_COMPLETED;
	ASSERT_OK(store_update(store, receipt, &fault), &fault);
	ck_assert_int_eq(file_flushes + folder_flushes, 6);
	ck_assert_int_eq(access("receipts.db-shm", F_OK), -1);
	store_close(store);
}
END_TEST

static int64_t bytes_read(void)
{
	AUTO(close) int fd = open("/proc/self/io", O_RDONLY);
	char text[64] = { 0 };

	ck_assert_int_gt(read(fd, text, sizeof(text) - 1), 0);
	return strtoll(text + strlen("rchar:"), NULL, 10);
}

START_TEST(stays_small_with_many_receipts)
{
	AUTO(receipt_free) struct receipt *receipt = sample(1, 10);
	struct stat log;
	int64_t before;

	reopen(".");
	run_sql("WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 100000) "
		"INSERT INTO receipts (id, key, state) SELECT i || '', i || '', 'completed' FROM n",
		false);
	before = bytes_read();
	reopen(".");
	ASSERT_OK(store_insert(store, receipt, &fault), &fault);
	ASSERT_OK(store_update(store, receipt, &fault), &fault);
	check_stored(receipt);
	ck_assert_int_eq(count(STORE_UNSETTLED), 1);
	ck_assert_int_lt(bytes_read() - before, 200000);
	for (int i = 2; i < 40; i++)
		ASSERT_OK(insert(i, i == 2 ? 5000000 : 100000), &fault);
	ck_assert_int_eq(stat("receipts.db-wal", &log), 0);
	ck_assert_int_le(log.st_size, 2 << 20);
	ck_assert_int_lt(sqlite3_memory_used(), 512 * 1024);
	store_close(store);
}
END_TEST

static void insert_and_die(void)
{
	pid_t child = fork();
	int status;

	if (child == 0) {
		reopen(".");
		raise(insert(1, 5000) == 0 ? SIGKILL : SIGABRT);
	}
	ck_assert(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGKILL);
}

START_TEST(survives_a_kill)
{
	AUTO(receipt_free) struct receipt *receipt = sample(1, 5000);

	unit_write_file("receipts.db.new", "left by a crash");
	insert_and_die();
	reopen(".");
	check_stored(receipt);
	store_close(store);
}
END_TEST

START_TEST(sets_aside_the_log_of_a_database_that_is_gone)
{
	insert_and_die();
	ck_assert_int_eq(unlink("receipts.db"), 0);
	reopen(".");
	ck_assert_int_eq(count(STORE_ALL), 0);
	ck_assert_int_eq(access("receipts.db-wal.old", F_OK), 0);
	store_close(store);
}
END_TEST

START_TEST(gains_missing_columns)
{
	AUTO(receipt_free) struct receipt *receipt = sample(1, 5);

	reopen(".");
	ASSERT_OK(store_insert(store, receipt, &fault), &fault);
	run_sql("ALTER TABLE receipts DROP COLUMN stragglers; ALTER TABLE receipts ADD COLUMN later", false);
	reopen(".");
	check_stored(receipt);
	store_close(store);
}
END_TEST

static const struct {
	const char *sql;
	bool keep_log;
	off_t cut_to, scribble_at;
	const char *cause;
} damages[] = {
	{ "PRAGMA user_version = 2", false, -1, -1, "format 2" },
	{ "PRAGMA user_version = 3", true, -1, -1, "format 3" },
	{ "PRAGMA user_version = 0", false, -1, -1, "no format" },
	{ "PRAGMA application_id = 0", false, -1, -1, "another program's" },
	{ "", false, 0, -1, "too short" },
	{ "", false, 4096, -1, "malformed" },
	{ "", false, -1, 0, "not an SQLite database" },
	{ "", false, -1, 100, "malformed" },
};

static size_t read_database(char **ret)
{
	AUTO(close) int fd = open("receipts.db", O_RDONLY);
	size_t size;

	ck_assert_int_eq(io_read_all(fd, 1 << 20, ret, &size), 0);
	return size;
}

START_TEST(leaves_alone_what_it_refuses)
{
	AUTO(free) char *before = NULL, *after = NULL;
	AUTO(close) int fd = -1;
	size_t size;

	reopen(".");
	run_sql(damages[_i].sql, damages[_i].keep_log);
	fd = open("receipts.db", O_WRONLY);
	ck_assert(damages[_i].cut_to < 0 || ftruncate(fd, damages[_i].cut_to) == 0);
	ck_assert(damages[_i].scribble_at < 0 || pwrite(fd, "scribble", 8, damages[_i].scribble_at) == 8);
	size = read_database(&before);
	ck_assert_int_lt(store_open(".", "demo", &store, &fault), 0);
	ck_assert_msg(strstr(fault.text, damages[_i].cause) && fault.remedy[0], "%s", fault.text);
	ck_assert(read_database(&after) == size && memcmp(before, after, size) == 0);
}
END_TEST

static const char *const bad_rows[] = {
	"UPDATE receipts SET state = 'lost'",
	"UPDATE receipts SET state = NULL",
	"UPDATE receipts SET nonce = hex(zeroblob(99))",
	"UPDATE receipts SET stderr_head = 99",
	"UPDATE receipts SET stderr_kept = 99",
	"UPDATE receipts SET changes = '{'",
	"UPDATE receipts SET exit_code = 'none'",
};

START_TEST(reports_a_damaged_row)
{
	reopen(".");
	ASSERT_OK(insert(1, 10), &fault);
	run_sql(bad_rows[_i], false);
	reopen(".");
	ck_assert_msg(count(STORE_ALL) == -EUCLEAN, "%s", bad_rows[_i]);
	store_close(store);
}
END_TEST

/* The mount ends with the test's own namespace. */
static void mount_small_disk(void)
{
	char user[32], group[32];

	snprintf(user, sizeof(user), "0 %u 1", geteuid());
	snprintf(group, sizeof(group), "0 %u 1", getegid());
	ck_assert_int_eq(unshare(CLONE_NEWUSER | CLONE_NEWNS), 0);
	unit_write_file("/proc/self/setgroups", "deny");
	unit_write_file("/proc/self/uid_map", user);
	unit_write_file("/proc/self/gid_map", group);
	ck_assert_int_eq(mkdir("disk", 0700), 0);
	ck_assert_int_eq(mount("tmpfs", "disk", "tmpfs", 0, "size=2m,nr_inodes=16"), 0);
}

static void fill_disk(void)
{
	AUTO(close) int fd = open("disk/filler", O_WRONLY | O_CREAT, 0600);

	while (write(fd, (char[4096]){ 0 }, 4096) > 0)
		;
	ck_assert_int_eq(errno, ENOSPC);
}

START_TEST(works_again_after_a_full_disk)
{
	AUTO(receipt_free) struct receipt *receipt = sample(1, 10);

	mount_small_disk();
	fill_disk();
	ck_assert_int_eq(store_open("disk", "demo", &store, &fault), -ENOSPC);
	unlink("disk/filler");
	reopen("disk");
	ASSERT_OK(store_insert(store, receipt, &fault), &fault);
	fill_disk();
	ck_assert_int_eq(insert(2, 0), -ENOSPC);
	ck_assert_int_eq(insert(2, 500000), -ENOSPC);
	receipt->state = JOB_COMPLETED;
	ck_assert_int_eq(store_update(store, receipt, &fault), -ENOSPC);
	ck_assert_int_eq(count(STORE_UNSETTLED), 1);
	unlink("disk/filler");
	ASSERT_OK(store_update(store, receipt, &fault), &fault);
	ASSERT_OK(insert(2, 500000), &fault);
	fill_disk();
	reopen("disk");
	check_stored(receipt);
	ck_assert_int_eq(count(STORE_ALL), 2);
	store_close(store);
}
END_TEST

START_TEST(says_that_the_disk_has_no_inode_for_the_log)
{
	char name[32];
	int made = 0;

	mount_small_disk();
	reopen("disk");
	store_close(TAKE(store));
	do
		snprintf(name, sizeof(name), "disk/%d", made++);
	while (mkdir(name, 0700) == 0);
	ck_assert_int_eq(store_open("disk", "demo", &store, &fault), -ENOSPC);
	ck_assert_int_eq(rmdir("disk/0"), 0);
	reopen("disk");
	ASSERT_OK(insert(1, 0), &fault);
	store_close(store);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, keeps_every_field, 0, 2);
	tcase_add_test(tests, refuses_what_would_break_a_promise);
	tcase_add_test(tests, lists_in_order_and_by_filter);
	tcase_add_test(tests, flushes_once_for_each_change);
	tcase_add_test(tests, stays_small_with_many_receipts);
	tcase_add_test(tests, survives_a_kill);
	tcase_add_test(tests, sets_aside_the_log_of_a_database_that_is_gone);
	tcase_add_test(tests, gains_missing_columns);
	tcase_add_loop_test(tests, leaves_alone_what_it_refuses, 0, COUNT_OF(damages));
	tcase_add_loop_test(tests, reports_a_damaged_row, 0, COUNT_OF(bad_rows));
	tcase_add_test(tests, works_again_after_a_full_disk);
	tcase_add_test(tests, says_that_the_disk_has_no_inode_for_the_log);
}
