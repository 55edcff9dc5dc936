/* Carries out the requests of control.h, one at a time. */
#include "fs/view/server/control.h"

#include <string.h>

#include "base/frame.h"
#include "base/jsonx.h"
#include "fs/view/cache/cache-policy.h"
#include "fs/view/common/polling.h"
#include "fs/view/gate/gate.h"
#include "fs/view/gate/quota.h"
#include "fs/view/inodes/handle.h"
#include "fs/view/inodes/silly-rename.h"
#include "fs/view/locks/lock.h"
#include "fs/view/server/bind.h"
#include "fs/view/server/confine.h"
#include "fs/view/server/main-thread.h"
#include "fs/view/server/session.h"
#include "fs/view/server/setup.h"

/* The kernel sends a dead process's closes at once. Files open after this long belong to someone else. */
#define RELEASE_WAIT_MS 1000

/* Set once the view is mounted. */
static struct quota *_Atomic running_quota;
static atomic_bool has_failed;

static int field_text(const json_t *request, const char *key, char **ret, struct fault *fault)
{
	if (jsonx_bytes_get(json_object_get(request, key), ret) < 0 || !**ret)
		return fault_say(fault, -EINVAL, "\"%s\" is missing or is not text", key);
	return 0;
}

static int field_id(const json_t *request, const char *key, unsigned *ret, struct fault *fault)
{
	const json_t *value = json_object_get(request, key);

	if (!json_is_integer(value) || json_integer_value(value) < 0 ||
	    json_integer_value(value) >= UINT32_MAX)
		return fault_say(fault, -EINVAL, "\"%s\" is missing or is not a user or group number", key);
	*ret = json_integer_value(value);
	return 0;
}

static int field_flag(const json_t *request, const char *key, bool *ret, struct fault *fault)
{
	const json_t *value = json_object_get(request, key);

	*ret = json_is_true(value);
	return value && !json_is_boolean(value)
		       ? fault_say(fault, -EINVAL, "\"%s\" must be true or false", key)
		       : 0;
}

static int rules_take(struct view *view, const json_t *request, struct fault *fault)
{
	const json_t *rules = json_object_get(request, "rules");

	return rules ? view_set_rules(view, rules, fault) : 0;
}

static int control_confine(const struct view *view, const json_t *request, struct fault *fault)
{
	AUTO(landlock_close) struct landlock landlock = { .fd = -1 };

	if (confine_prepare(view, json_object_get(request, "routes"), json_object_get(request, "sources"),
			    &landlock, fault) < 0 ||
	    main_thread_confine(&landlock, fault) < 0)
		return fault_wrap(fault, "confine the view server");
	return 0;
}

/* On network storage a request takes far longer than waking a thread. */
static int polling_take(const struct view *view, const json_t *request, struct fault *fault)
{
	bool is_wanted;

	if (field_flag(request, "polling", &is_wanted, fault) < 0)
		return fault->code;
	if (is_wanted && view->volume->is_local)
		polling_allow();
	return 0;
}

static int control_start(struct view *view, const json_t *request, struct fault *fault)
{
	AUTO(free) char *volume = NULL;
	AUTO(free) char *context = NULL;
	AUTO(free) char *mount = NULL;
	AUTO(free) char *source = NULL;

	if (field_text(request, "volume", &volume, fault) < 0 ||
	    field_text(request, "context", &context, fault) < 0 ||
	    field_text(request, "mount", &mount, fault) < 0 ||
	    field_text(request, "source", &source, fault) < 0 ||
	    field_id(request, "uid", &view->uid, fault) < 0 ||
	    field_id(request, "gid", &view->gid, fault) < 0 ||
	    field_flag(request, "read_only", &view->read_only, fault) < 0 ||
	    field_flag(request, "for_jobs", &view->for_jobs, fault) < 0)
		return fault->code;
	if (json_is_true(json_object_get(request, "bind")))
		return bind_start(&(struct bind_options){ volume, context, mount, view->uid, view->gid },
				  json_object_get(request, "routes"), fault);
	if (view_open(view, volume, context, fault) < 0 || polling_take(view, request, fault) < 0 ||
	    session_mount(view, mount, source, fault) < 0 || control_confine(view, request, fault) < 0)
		return fault->code;
	if (view_start(view, fault) < 0 ||
	    view_set_routes(view, json_object_get(request, "routes"), fault) < 0 ||
	    rules_take(view, request, fault) < 0 || session_serve(view, fault) < 0)
		return fault->code;
	view->is_serving = true;
	running_quota = view->quota;
	silly_rename_sweep(view);
	return 0;
}

static int control_begin(struct view *view, const json_t *job, const json_t *request, struct fault *fault)
{
	const json_t *watches = json_object_get(request, "watches");
	const json_t *cap = json_object_get(request, "max_added_bytes");
	bool is_alone;

	if (cap && (!json_is_integer(cap) || json_integer_value(cap) < 0))
		return fault_say(fault, -EINVAL, "\"max_added_bytes\" must be a whole number, 0 or more");
	if (field_flag(request, "alone", &is_alone, fault) < 0 || rules_take(view, request, fault) < 0 ||
	    cache_sync(view, is_alone, fault) < 0)
		return fault->code;
	quota_begin_job(view->quota, is_alone);
	return gate_begin_job(view, job, watches, json_integer_value(cap), fault);
}

static int control_end(struct view *view, const json_t *job, json_t *reply, struct fault *fault)
{
	int flushed;

	locks_settle(view);
	if (view->for_jobs && view->job_count == 1)
		handles_wait(view->handles, RELEASE_WAIT_MS);
	flushed = handles_flush(view->handles);
	silly_rename_sweep(view);
	quota_end_job(view->quota);
	if (gate_end_job(view, job, reply, fault) < 0)
		return fault->code;
	return flushed < 0 ? fault_set(fault, flushed, "close the files that the job wrote") : 0;
}

static int control_dispatch(struct view *view, const json_t *request, json_t *reply, struct fault *fault)
{
	const char *op = json_string_value(json_object_get(request, "op"));
	const json_t *job = json_object_get(request, "job"), *routes = json_object_get(request, "routes");

	if (!op)
		return fault_say(fault, -EINVAL, "a request must be a JSON object with an \"op\"");
	if (bind_is_started())
		return bind_answer(op, request, fault);
	if ((strcmp(op, "start") == 0) != !view->session)
		return fault_say(fault, -EINVAL, "\"start\" must come first, and only once");
	if (strcmp(op, "start") == 0)
		return control_start(view, request, fault);
	if (strcmp(op, "routes") == 0)
		return view_set_routes(view, routes ? routes : json_null(), fault);
	if (strcmp(op, "rules") == 0)
		return view_set_rules(view, json_object_get(request, "rules"), fault);
	if (strcmp(op, "begin") != 0 && strcmp(op, "end") != 0)
		return fault_say(fault, -EINVAL, "unknown op \"%s\"", op);
	if (!json_is_string(job) && !json_is_integer(job))
		return fault_say(fault, -EINVAL, "\"job\" must be text or a whole number");
	return strcmp(op, "begin") == 0 ? control_begin(view, job, request, fault)
					: control_end(view, job, reply, fault);
}

/* Returns a negative errno if the server can't go on. */
static int control_answer(struct view *view, int fd, const struct frame *frame)
{
	AUTO(json_decref) json_t *request = frame->type == VIEW_REQUEST ? frame_json(frame) : NULL;
	AUTO(json_decref) json_t *reply = json_object();
	AUTO(json_decref) json_t *refusal = NULL;
	bool was_started = view->session || bind_is_started();
	struct fault fault = { 0 };
	int r;

	if (control_dispatch(view, request, reply, &fault) >= 0)
		return frame_send_json(fd, VIEW_REPLY, reply);
	/* First, since whoever reads the refusal may hang up, and that ends the server. */
	if (!was_started)
		has_failed = true;
	refusal = jsonx_fault(&fault);
	r = frame_send_json(fd, VIEW_FAULT, refusal);
	return was_started ? r : fault.code;
}

bool control_finish(void)
{
	if (running_quota)
		quota_finish(running_quota);
	return has_failed;
}

void control_serve(int fd)
{
	/* Other threads use it until the process ends. */
	static struct view view;
	AUTO(buffer_clear) struct buffer in = { 0 };
	struct frame frame;
	int r;

	while ((r = frame_receive(fd, &in, VIEW_FRAME_LIMIT, &frame)) > 0) {
		r = control_answer(&view, fd, &frame);
		if (r < 0)
			break;
	}
	if (r < 0)
		has_failed = true;
}
