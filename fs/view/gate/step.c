#include "fs/view/gate/step.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/guard.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "base/thread.h"
#include "fs/volume/storage.h"

#define RECORDS_MAX 4000000
#define UNWRITTEN_MAX 65536
#define BURST_QUIET_US 1000000
#define BURST_MAX_US 60000000
#define FINISH_WAIT_US 500000
#define CLOCK_SKEW_MAX_US 2000000
#define STACK_SIZE (256 * 1024)

struct steps steps = { .lock = PTHREAD_MUTEX_INITIALIZER, .running = { &steps.running, &steps.running } };

static atomic_bool is_switched_on;

/* Under the lock. */
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER; /* an in_flight, or the burst */
static char node_name[256];
static int64_t last_time_us;
static struct statx folder_seen; /* of the journals, when totals were true */
static struct step *burst;
static int64_t burst_quiet_us;         /* steady, like the next */
static _Atomic int64_t burst_until_us; /* steps_finish takes no lock */
static atomic_bool has_burst_thread;

void steps_set_up(const char *node, bool (*on_filling)(int64_t need_bytes))
{
	GUARD(&steps.lock);

	snprintf(node_name, sizeof(node_name), "%s", node);
	steps.on_filling = on_filling;
}

void steps_switch(bool is_on)
{
	is_switched_on = is_on;
}

bool steps_are_on(void)
{
	return is_switched_on;
}

static struct statx folder_examine(const struct view *view)
{
	struct statx status = { 0 };

	statx(view->context->state_fd, HISTORY_STEPS, AT_STATX_FORCE_SYNC, STATX_INO | STATX_CTIME, &status);
	return status;
}

int steps_look(const struct view *view)
{
	struct statx now = folder_examine(view);
	int r;

	if (!steps.totals.running && now.stx_ino && now.stx_ino == folder_seen.stx_ino &&
	    now.stx_ctime.tv_sec == folder_seen.stx_ctime.tv_sec &&
	    now.stx_ctime.tv_nsec == folder_seen.stx_ctime.tv_nsec)
		return 0;
	r = history_measure(view->context, &steps.totals);
	folder_seen = r < 0 ? (struct statx){ 0 } : now;
	history_store_refresh_files(view->context);
	return r;
}

void steps_note_own_change(const struct view *view)
{
	folder_seen = folder_examine(view);
}

/* After every step that has ended, whatever the clock of its node said. */
static int64_t time_next(void)
{
	last_time_us = MAX(clock_wall_us(), MAX(last_time_us, steps.totals.newest_us) + 1);
	return last_time_us;
}

/* The journal */

static int journal_create(struct step *step)
{
	const struct context *context = step->view->context;
	struct step_name name = step->name;
	int r = step->lock_fd = step->lock_fd < 0 ? history_store_open_lock(context) : step->lock_fd;

	if (r < 0 || (r = steps_look(step->view)) < 0)
		return r;
	do {
		struct flock lock = { .l_type = F_WRLCK, .l_start = name.begin_us = time_next(), .l_len = 1 };

		r = errno_result(fcntl(step->lock_fd, F_OFD_SETLK, &lock));
	} while (r == -EAGAIN);
	r = r ?: open_beneath(context->state_fd, STEP_PATH(&name), O_WRONLY | O_CREAT | O_EXCL, 0600);
	if (r < 0)
		return r;
	steps_note_own_change(step->view);
	step->pin = pin_new(r);
	if (!step->pin)
		return -ENOMEM;
	step->journal.fd = r;
	step->name = name;
	return 0;
}

static int journal_begin(struct step *step)
{
	AUTO(free) char *label = json_dumps(step->label, JSON_COMPACT);
	struct record_head head = { .type = RECORD_LABEL, .data_size = label ? strlen(label) : 0 };
	int r = label ? journal_create(step) : -ENOMEM;

	while (r < 0 && !step->is_lost && steps_give_way_locked(step->view, r, 0, false))
		r = journal_create(step);
	head.time_us = step->name.begin_us;
	return r ?: journal_add(&step->journal, &head, NULL, NULL, label);
}

int step_write(struct step *step)
{
	int r = journal_write(&step->journal);

	while (r < 0 && steps_give_way_locked(step->view, r, 0, false))
		r = journal_write(&step->journal);
	return r;
}

static int record_prepare(struct step *step, struct record_head *head)
{
	int r = step->name.begin_us ? 0 : journal_begin(step);

	if (r == 0 && ++step->record_count > RECORDS_MAX && !step_is_undo(step))
		r = -E2BIG;
	if (r == 0 && buffer_size(&step->journal.unwritten) > UNWRITTEN_MAX)
		r = step_write(step);
	/* Nodes read the volume's clock a little differently. A file's change time orders their records of
	 * it. */
	if (head->time_us < clock_wall_us() + CLOCK_SKEW_MAX_US)
		last_time_us = MAX(last_time_us, head->time_us);
	head->time_us = time_next();
	return r;
}

int step_record(struct step *step, struct record_head *head, const char *path, const char *to,
		const void *data, off_t *ret_at)
{
	int r = record_prepare(step, head);
	off_t at = journal_size(&step->journal);

	r = r ?: journal_add(&step->journal, head, path, to, data);
	if (r == 0 && ret_at)
		*ret_at = at;
	return r;
}

int step_record_clone(struct step *step, struct record_head *head, int from_fd)
{
	return record_prepare(step, head) ?: journal_clone(&step->journal, head, from_fd);
}

static void journal_drop(struct step *step)
{
	pin_put(TAKE(step->pin));
	buffer_clear(&step->journal.unwritten);
	step->journal = (struct journal){ .fd = -1 };
	step->name.begin_us = 0;
	step->kept = (struct amount){ 0 };
}

/* Its name says that it is whole, so the data is there first. Returns the error that made it lost. */
static int journal_close(struct step *step, unsigned flags)
{
	struct record_head head = { .type = RECORD_END, .time_us = time_next() };
	struct step_name closed = step->name;
	int r = journal_add(&step->journal, &head, NULL, NULL, NULL) ?: step_write(step), renamed;

	if (r == 0 && !step->view->volume->is_local)
		r = errno_result(fdatasync(step->journal.fd));
	closed.end_us = head.time_us;
	closed.size = step_size(step);
	closed.flags |= flags | step->closing_flags | (r < 0 ? STEP_IS_LOST : 0);
	steps_look(step->view);
	renamed = step_rename(step->view->context, &step->name, &closed);
	if (renamed == 0) {
		steps.totals.size = amount_add(steps.totals.size, closed.size);
		steps.totals.oldest_end_us =
			steps.totals.count++ ? steps.totals.oldest_end_us : closed.end_us;
		steps_note_own_change(step->view);
	}
	journal_drop(step);
	return r ?: renamed;
}

static void journal_discard(struct step *step)
{
	steps_look(step->view);
	pin_put(TAKE(step->pin));
	unlinkat(step->view->context->state_fd, STEP_PATH(&step->name), 0);
	steps_note_own_change(step->view);
	journal_drop(step);
}

/* Losing one */

static json_t *loss_reason(int code)
{
	if (code == -EDQUOT || code == -ENOSPC)
		return json_string(
			"it changed more than there was room to keep, in the quota or on the volume");
	if (code == -E2BIG)
		return json_sprintf("it needed more than %d records", RECORDS_MAX);
	if (code == -ENAMETOOLONG)
		return json_sprintf("it changed a path of more than %d bytes", PATH_MAX - 1);
	if (code == -ESTALE)
		return json_string(STEP_CUT_OFF_REASON);
	if (code == -EPROTO)
		return json_string("a newer version of workfs wrote the context's history");
	return json_sprintf("its history could not be written: %s",
			    strerrordesc_np(-code) ?: "unknown error");
}

/* What it has recorded is closed, so that it can be pruned. A second journal says what became of the step. */
void step_lose(struct step *step, int code)
{
	struct step part = { .view = step->view,
			     .name = step->name,
			     .journal = step->journal,
			     .pin = step->pin,
			     .kept = step->kept,
			     .closing_flags = step->closing_flags };
	bool has_notice;

	if (step->is_lost)
		return;
	step->is_lost = true;
	touches_clear(step);
	json_object_set_new(step->label, "reason", loss_reason(code));
	step->pin = NULL;
	step->journal = (struct journal){ 0 };
	journal_drop(step);
	step->name.flags |= STEP_IS_LOST;
	has_notice = journal_begin(step) == 0 && journal_write(&step->journal) == 0;
	if (part.name.begin_us)
		journal_close(&part, STEP_IS_LOST | (has_notice ? STEP_IS_UNLISTED : 0));
}

/* Beginning and ending */

static struct step *step_new(struct view *view, json_t *label)
{
	const char *id = json_string_value(json_object_get(label, "id"));
	struct step *step = id ? malloc(sizeof(*step)) : NULL;

	if (!step || json_object_set_new(label, "node", jsonx_string(node_name)) < 0) {
		json_decref(label);
		free(step);
		return NULL;
	}
	*step = (struct step){ .view = view->base, .label = label, .lock_fd = -1 };
	snprintf(step->name.id, sizeof(step->name.id), "%s", id);
	step->name.flags = json_object_get(label, "undoes") ? STEP_IS_UNDO | STEP_SHARES_FILES : 0;
	list_init(&step->all);
	list_init(&step->dirty);
	list_append(&steps.running, &step->link);
	return step;
}

static void step_close(struct step *step, bool is_listed)
{
	int r;

	LIST_EACH (touch, &step->dirty, struct touch, dirty_link)
		touch_settle(step, touch);
	if (step->name.begin_us && is_listed)
		steps_make_room(step->view, step);
	if (step->is_lost && !step->name.begin_us)
		journal_begin(step);
	if (!step->name.begin_us)
		return;
	if (!is_listed && !step->is_needed) {
		journal_discard(step);
		return;
	}
	r = journal_close(step, is_listed ? 0 : STEP_IS_UNLISTED);
	if (r < 0 && !step->is_lost)
		json_object_set_new(step->label, "reason", loss_reason(r));
}

/* Nothing leads to it any more, but changes may be in flight. */
static json_t *step_finish(struct step *step)
{
	json_t *report = NULL, *reason;
	bool is_listed;

	while (step->in_flight)
		pthread_cond_wait(&changed, &steps.lock);
	is_listed = step->is_lost || step->has_old_change || step->new_names != 0;
	step_close(step, is_listed);
	reason = json_object_get(step->label, "reason");
	if (is_listed)
		report = json_pack("{s:s, s:b, s:o*}", "step", step->name.id, "undoable", !reason, "reason",
				   json_deep_copy(reason));
	touches_clear(step);
	list_remove(&step->link);
	fd_close(&step->lock_fd);
	json_decref(step->label);
	free(step);
	return report;
}

void step_leave(struct step *step)
{
	if (--step->in_flight == 0)
		pthread_cond_broadcast(&changed);
}

static void burst_end(void)
{
	if (burst)
		json_decref(step_finish(TAKE(burst)));
}

static void *burst_run(void *unused)
{
	GUARD(&steps.lock);

	(void)unused;
	while (burst) {
		int64_t due_us = MIN(burst_quiet_us, burst_until_us);

		if (clock_steady_us() >= due_us)
			burst_end();
		else
			thread_wait(&changed, &steps.lock, due_us);
	}
	has_burst_thread = false;
	return NULL;
}

/* It goes by the first to change something. */
static json_t *burst_label(void)
{
	char id[STEP_ID_SIZE], path[48], program[32] = "", who[64] = "a mount's user";
	AUTO(close) int fd = -1;
	struct stat st;

	snprintf(path, sizeof(path), "/proc/%d/comm", actor_request_pid());
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0 && fstat(fd, &st) == 0 && read(fd, program, sizeof(program) - 1) > 0)
		snprintf(who, sizeof(who), "uid %u on a mount", st.st_uid);
	program[strcspn(program, "\n")] = 0;
	if (io_random_hex(id, sizeof(id)) < 0)
		return NULL;
	return json_pack("{s:s, s:s, s:s, s:o}", "id", id, "kind", "mount", "who", who, "command",
			 jsonx_string(program[0] ? program : NULL));
}

struct step *step_current(struct view *view, bool makes_burst)
{
	const struct actor *actor = actor_current();

	if (actor && actor->step)
		return actor->step;
	if (!makes_burst)
		return burst;
	if (!burst) {
		burst = step_new(view, burst_label());
		burst_until_us = clock_steady_us() + BURST_MAX_US;
	}
	burst_quiet_us = clock_steady_us() + BURST_QUIET_US;
	has_burst_thread = has_burst_thread || (burst && thread_start(burst_run, NULL, STACK_SIZE) == 0);
	return burst;
}

int step_begin(struct view *view, struct actor *actor, const json_t *label, struct fault *fault)
{
	const char *id = json_string_value(json_object_get(label, "id")) ?: "";
	GUARD(&steps.lock);

	if (strlen(id) != STEP_ID_SIZE - 1 || id[strspn(id, "0123456789abcdef")])
		return fault_say(fault, -EINVAL, "a step's \"id\" has %d hex digits", STEP_ID_SIZE - 1);
	burst_end();
	actor->has_begun_step = true;
	if (actor->step && strcmp(actor->step->name.id, id) == 0 &&
	    step_is_undo(actor->step) == (json_object_get(label, "undoes") != NULL))
		return 0;
	if (actor->step)
		json_decref(step_finish(TAKE(actor->step)));
	actor->step = step_new(view, json_deep_copy(label));
	return actor->step ? 0 : fault_set(fault, -ENOMEM, "begin the step");
}

int step_insist(struct actor *actor)
{
	GUARD(&steps.lock);
	struct step *step = actor->step;

	if (!step || step->is_lost)
		return -EIO;
	step->has_old_change = true;
	return step->name.begin_us ? 0 : journal_begin(step) ?: step_write(step);
}

json_t *step_end(struct actor *actor)
{
	GUARD(&steps.lock);

	return actor->step ? step_finish(TAKE(actor->step)) : NULL;
}

void steps_finish(void)
{
	int64_t until_us = clock_steady_us() + FINISH_WAIT_US;

	while (has_burst_thread && clock_steady_us() < until_us) {
		burst_until_us = 0;
		pthread_cond_broadcast(&changed);
		usleep(1000);
	}
}
