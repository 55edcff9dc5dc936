#include "fs/volume/clock-record.h"

#include <fcntl.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "fs/volume/storage.h"

#define CLOCK_FORMAT 1
#define RECORD_FILE "clock.json"
#define RECORD_LOCK "clock.lock"
#define RUNNING_LOCK "running.lock" /* shared by the daemons that update the record */
#define LOCK_ATTEMPTS 100
#define LOCK_PAUSE_US 5000

#define SLACK_US INT64_C(180000000) /* between two updates by different nodes */
#define PATIENCE 10                 /* a leap must last this many times its size */
#define WAIT_MIN_US INT64_C(86400000000)
#define WAIT_MAX_US (365 * WAIT_MIN_US)
#define TIME_MAX_US (INT64_C(1) << 58)

/* The clocks of one node at one moment. */
struct reading {
	json_int_t wall_us, boot_us;
	char boot_id[37];
};

struct record {
	struct reading last;
	json_int_t certain_us;
	json_int_t leap_us, leap_seen_us; /* the leap that is waiting, and the wall clock just after it */
	int is_disputed;                  /* clocks have disagreed since a leap last counted */
};

static struct reading reading_take(void)
{
	AUTO(close) int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	struct reading now = { .wall_us = clock_wall_us(), .boot_us = clock_boot_us() };

	if (fd < 0 || read(fd, now.boot_id, sizeof(now.boot_id) - 1) < 0)
		now.boot_id[0] = 0;
	return now;
}

static bool is_time(json_int_t us)
{
	return us >= 0 && us < TIME_MAX_US;
}

/* Where it is missing or damaged, it starts from when a context last came or went. */
static int record_read(const struct volume *volume, struct record *ret)
{
	AUTO(json_decref) json_t *object = NULL;
	AUTO(free) char *text = NULL;
	int r = storage_read(volume, volume->state_fd, RECORD_FILE, &text);
	const char *boot_id = "";
	struct stat status;

	if (r < 0 && r != -ENOENT && r != -EFBIG)
		return r;
	object = r < 0 ? NULL : json_loads(text, 0, NULL);
	if (json_integer_value(json_object_get(object, "format")) > CLOCK_FORMAT)
		return -EPROTONOSUPPORT;
	if (json_unpack(object, "{s:I, s:I, s:s, s:I, s:I, s:I, s:b}", "wall_us", &ret->last.wall_us,
			"boot_us", &ret->last.boot_us, "boot_id", &boot_id, "certain_us", &ret->certain_us,
			"leap_us", &ret->leap_us, "leap_seen_us", &ret->leap_seen_us, "disputed",
			&ret->is_disputed) == 0 &&
	    is_time(ret->last.wall_us) && is_time(ret->last.boot_us) && is_time(ret->certain_us) &&
	    is_time(ret->leap_us) && is_time(ret->leap_seen_us)) {
		snprintf(ret->last.boot_id, sizeof(ret->last.boot_id), "%s", boot_id);
		return 0;
	}
	if (fstat(volume->contexts_fd, &status) < 0)
		return errno_result(-1);
	*ret = (struct record){ 0 };
	ret->certain_us = ret->last.wall_us = status.st_mtime * INT64_C(1000000);
	return 0;
}

static void record_write(const struct volume *volume, const struct record *record)
{
	AUTO(json_decref)
	json_t *object =
		json_pack("{s:i, s:I, s:I, s:s, s:I, s:I, s:I, s:b}", "format", CLOCK_FORMAT, "wall_us",
			  record->last.wall_us, "boot_us", record->last.boot_us, "boot_id",
			  record->last.boot_id, "certain_us", record->certain_us, "leap_us", record->leap_us,
			  "leap_seen_us", record->leap_seen_us, "disputed", record->is_disputed);
	AUTO(free) char *text = json_dumps(object, 0);

	if (text)
		file_replace(volume->state_fd, volume->state_fd, RECORD_FILE, text, NULL);
}

/* is_fresh: a daemon is running, so the record is no older than the slack. */
static void record_advance(struct record *record, bool is_fresh)
{
	struct reading now = reading_take();
	bool is_same_boot = now.boot_id[0] && strcmp(now.boot_id, record->last.boot_id) == 0 &&
			    now.boot_us >= record->last.boot_us;
	int64_t seen_us = is_same_boot ? now.boot_us - record->last.boot_us : 0;
	int64_t leap_us = now.wall_us - record->last.wall_us - seen_us;

	record->certain_us += seen_us;
	if (leap_us < -SLACK_US) {
		record->is_disputed = true;
		record->leap_us = 0;
	} else if (leap_us > SLACK_US) {
		record->is_disputed |= is_fresh || is_same_boot;
	} else {
		record->certain_us += leap_us;
	}
	if (record->certain_us > now.wall_us - SLACK_US) {
		record->certain_us = now.wall_us;
		record->leap_us = 0;
	}
	record->last = now;
}

/* Only the leap that has waited is counted. The clock that ends the wait may have made another. */
static void record_weigh_leap(struct record *record, int64_t kept_ms)
{
	int64_t now_us = record->last.wall_us;
	int64_t wait_us = kept_ms > WAIT_MAX_US / 1000 ? WAIT_MAX_US : kept_ms * 1000;

	if (wait_us < WAIT_MIN_US)
		wait_us = WAIT_MIN_US;
	if (wait_us > record->leap_us * PATIENCE)
		wait_us = record->leap_us * PATIENCE;
	if (record->leap_us > 0 && now_us - record->leap_seen_us >= wait_us) {
		record->certain_us += record->leap_us;
		record->leap_us = 0;
		record->is_disputed &= now_us - record->certain_us > SLACK_US;
	}
	if (record->leap_us > 0 || now_us - record->certain_us <= SLACK_US)
		return;
	record->leap_us = now_us - record->certain_us;
	record->leap_seen_us = now_us;
}

/* A node that is frozen with the lock must not keep others from stopping. */
static int record_lock(const struct volume *volume)
{
	int fd = storage_lock(volume, volume->state_fd, RECORD_LOCK, LOCK_EX | LOCK_NB);

	for (int attempt = 1; fd == -EWOULDBLOCK && attempt < LOCK_ATTEMPTS; attempt++) {
		usleep(LOCK_PAUSE_US);
		fd = storage_lock(volume, volume->state_fd, RECORD_LOCK, LOCK_EX | LOCK_NB);
	}
	return fd;
}

static bool is_kept_fresh(const struct volume *volume)
{
	AUTO(storage_unlock) int fd = storage_lock(volume, volume->state_fd, RUNNING_LOCK, LOCK_EX | LOCK_NB);

	return fd == -EWOULDBLOCK;
}

void clock_record_update(struct volume *volume, int64_t kept_ms)
{
	AUTO(storage_unlock) int lock_fd = record_lock(volume);
	struct record record = { 0 };

	if (lock_fd < 0 || record_read(volume, &record) < 0)
		return;
	record_advance(&record, volume->running_fd >= 0 || is_kept_fresh(volume));
	record_weigh_leap(&record, kept_ms);
	record_write(volume, &record);
	if (volume->running_fd < 0)
		volume->running_fd = storage_lock(volume, volume->state_fd, RUNNING_LOCK, LOCK_SH | LOCK_NB);
}

static int64_t record_time_us(const struct volume *volume, bool must_be_certain)
{
	struct record record = { 0 };

	if (record_read(volume, &record) < 0)
		return must_be_certain ? 0 : clock_wall_us();
	record_advance(&record, volume->running_fd >= 0);
	return must_be_certain || record.is_disputed ? record.certain_us : record.last.wall_us;
}

int64_t clock_record_certain_us(const struct volume *volume)
{
	return record_time_us(volume, true);
}

int64_t clock_record_likely_us(const struct volume *volume)
{
	return record_time_us(volume, false);
}
