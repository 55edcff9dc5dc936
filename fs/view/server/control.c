/* Reads the requests of control.h, and hands each to the part that it concerns. */
#include "fs/view/server/control.h"

#include <string.h>

#include "base/clock.h"
#include "base/frame.h"
#include "base/jsonx.h"
#include "fs/view/cache/ahead.h"
#include "fs/view/cache/cache-policy.h"
#include "fs/view/gate/quota.h"
#include "fs/view/gate/step.h"
#include "fs/view/inodes/silly-rename.h"
#include "fs/view/server/bind.h"
#include "fs/view/server/confine.h"
#include "fs/view/server/jobs.h"
#include "fs/view/server/keeper.h"
#include "fs/view/server/main-thread.h"
#include "fs/view/server/mounts.h"
#include "fs/view/server/session.h"
#include "fs/view/server/setup.h"
#include "fs/view/stage/stage.h"

#define SWEEP_WAIT_US 20000000
#define SWEEP_PAUSE_US 2000
#define SWEEP_INTERVAL_US 2000000

static atomic_uint sweep_count;

/* Other threads use these until the process ends. */
static struct view base;
static struct view *jobs_view;
static bool reads_ahead;

/* Set once the server has started. */
static struct quota *_Atomic running_quota;
static atomic_bool has_failed;

static int control_confine(const json_t *request, struct fault *fault)
{
	AUTO(landlock_close) struct landlock landlock = { .fd = -1 };
	int stage_fd = -1;

	if (stage_open(&base, json_object_get(request, "stage"), &stage_fd, fault) < 0)
		return fault->code;
	if (confine_prepare(&base, json_object_get(request, "routes"), json_object_get(request, "sources"),
			    stage_fd, &landlock, fault) < 0 ||
	    main_thread_confine(&landlock, fault) < 0)
		return fault_wrap(fault, "confine the view server");
	return 0;
}

static int control_start_binds(const char *volume, const char *context, const json_t *request,
			       struct fault *fault)
{
	struct bind_options options = { .volume = volume, .context = context };
	AUTO(free) char *outline = NULL;

	if (request_text(request, "outline", &outline, fault) < 0 ||
	    request_id(request, "uid", &options.uid, fault) < 0 ||
	    request_id(request, "gid", &options.gid, fault) < 0)
		return fault->code;
	options.mount = outline;
	return bind_start(&options, json_object_get(request, "routes"), fault);
}

/* A write that keeps failing asks only now and then. Returns whether the daemon has swept meanwhile. */
static bool on_volume_filling(int64_t need_bytes)
{
	bool must_wait = need_bytes > 0;
	static int64_t next_us[2];
	int64_t until_us = clock_steady_us() + SWEEP_WAIT_US;
	unsigned seen = sweep_count;

	if (clock_steady_us() < next_us[must_wait] || !daemon_link_is_up())
		return false;
	daemon_link_tell(json_pack("{s:I}", "filling", (json_int_t)need_bytes));
	while (must_wait && sweep_count == seen && daemon_link_is_up() && clock_steady_us() < until_us)
		usleep(SWEEP_PAUSE_US);
	next_us[must_wait] = clock_steady_us() + SWEEP_INTERVAL_US;
	return sweep_count != seen;
}

static int control_start(const json_t *request, struct fault *fault)
{
	AUTO(free) char *volume = NULL;
	AUTO(free) char *context = NULL;

	if (request_text(request, "volume", &volume, fault) < 0 ||
	    request_text(request, "context", &context, fault) < 0 ||
	    request_flag(request, "polling", &base.may_poll, fault) < 0 ||
	    request_flag(request, "read_ahead", &reads_ahead, fault) < 0)
		return fault->code;
	if (json_is_true(json_object_get(request, "bind")))
		return control_start_binds(volume, context, request, fault);
	if (view_open_base(&base, volume, context, fault) < 0 || control_confine(request, fault) < 0 ||
	    view_start_base(&base, fault) < 0)
		return fault->code;
	if (json_integer_value(json_object_get(request, "now_us")) > 0)
		clock_follow(json_integer_value(json_object_get(request, "now_us")));
	steps_set_up(json_string_value(json_object_get(request, "node")) ?: "",
		     json_object_get(request, "history") ? on_volume_filling : NULL);
	steps_switch(json_is_true(json_object_get(request, "history")));
	running_quota = base.quota;
	return 0;
}

static void on_jobs_view_end(struct view *view)
{
	(void)view;
	main_thread_stop();
}

static int control_open(struct request *request, struct fault *fault)
{
	AUTO(free) char *source = NULL;

	if (request->fds[0] < 0 && (request_text(request->json, "source", &source, fault) < 0 ||
				    keeper_mount(source, &request->fds[0], fault) < 0))
		return fault->code;
	if (jobs_view)
		return view_answer(jobs_view, "routes", request->json, fault);
	if (session_start(&base, true, request, on_jobs_view_end, &jobs_view, fault) < 0)
		return fault->code;
	if (reads_ahead && !base.volume->is_local)
		ahead_start(jobs_view, cache_has_data);
	silly_rename_sweep(jobs_view);
	return 0;
}

static int control_job(const char *op, json_t *request, struct fault *fault)
{
	const json_t *job = json_object_get(request, "job");

	if (!json_is_string(job) && !json_is_integer(job))
		return fault_say(fault, -EINVAL, "\"job\" must be text or a whole number");
	if (strcmp(op, "begin") == 0)
		return jobs_begin(jobs_view, request, fault);
	if (strcmp(op, "attach") == 0)
		return jobs_attach(request, fault);
	if (strcmp(op, "end") == 0)
		return jobs_end(request, fault);
	jobs_abort(request);
	return 0;
}

static int control_dispatch(struct request *request, struct fault *fault)
{
	const char *op = json_string_value(json_object_get(request->json, "op"));

	if (!op)
		return fault_say(fault, -EINVAL, "a request must be a JSON object with an \"op\"");
	if (bind_is_started())
		return bind_answer(op, request->json, fault);
	if ((strcmp(op, "start") == 0) != !running_quota)
		return fault_say(fault, -EINVAL, "\"start\" must come first, and only once");
	if (strcmp(op, "start") == 0)
		return control_start(request->json, fault);
	if (strcmp(op, "open") == 0)
		return control_open(request, fault);
	if (strcmp(op, "swept") == 0) {
		sweep_count++;
		return 0;
	}
	if (strcmp(op, "linger") == 0)
		return daemon_link_linger(request, fault);
	if (strcmp(op, "resume") == 0)
		return daemon_link_resume(request, fault);
	if (strcmp(op, "mount") == 0)
		return host_mounts_add(&base, jobs_view, request, fault);
	if (json_object_get(request->json, "mount"))
		return host_mounts_answer(op, request, fault);
	if (!jobs_view)
		return fault_say(fault, -EINVAL, "the jobs' view is not open");
	if (strcmp(op, "begin") == 0 || strcmp(op, "attach") == 0 || strcmp(op, "end") == 0 ||
	    strcmp(op, "abort") == 0)
		return control_job(op, request->json, fault);
	return view_answer(jobs_view, op, request->json, fault);
}

/* False if the server can't go on. */
static bool control_answer(const struct frame *frame)
{
	AUTO(request_clear)
	struct request request = { frame->type == VIEW_REQUEST ? frame_json(frame) : NULL, { -1, -1 } };
	AUTO(json_decref) json_t *reply = json_object();
	bool was_started = running_quota || bind_is_started();
	struct fault fault = { 0 };
	int r;

	request_take_descriptors(&request);
	r = control_dispatch(&request, &fault);
	if (r == ANSWERED_LATER)
		return true;
	fault.code = r < 0 ? fault.code : 0;
	/* First, since whoever reads the refusal may hang up, and that ends the server. */
	if (r < 0 && !was_started)
		has_failed = true;
	daemon_link_answer(request.json, reply, &fault);
	return !has_failed;
}

bool control_finish(void)
{
	steps_finish();
	if (running_quota)
		quota_finish(running_quota);
	return has_failed;
}

static void daemon_serve(void)
{
	AUTO(buffer_clear) struct buffer in = { 0 };
	struct frame frame;
	int r;

	while ((r = frame_receive(VIEW_CONTROL_FD, &in, VIEW_FRAME_LIMIT, &frame)) > 0 &&
	       control_answer(&frame))
		continue;
	if (r < 0 && r != -ECONNRESET)
		has_failed = true;
}

void control_serve(void)
{
	do {
		daemon_serve();
		jobs_abort(NULL);
		daemon_link_down();
	} while (host_mounts_count() > 0 && daemon_link_await());
}
