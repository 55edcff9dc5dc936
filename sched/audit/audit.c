/* The trail's start and stop, and the fields that all its lines have. */
#include "sched/audit/audit.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "base/path.h"
#include "build-info.h"
#include "sched/audit/ocsf.h"
#include "sched/audit/sink.h"

#define SPARE_FILE "audit.jsonl"
#define DEVICE_SERVER 1

/* Set before the sink opens. */
static char node_name[512];
static bool shows_commands;

bool ocsf_shows_commands(void)
{
	return shows_commands;
}

json_t *ocsf_text(const char *text)
{
	return text ? jsonx_string(text) : NULL;
}

json_t *ocsf_number(json_int_t number)
{
	return number >= 0 ? json_integer(number) : NULL;
}

const char *ocsf_text_of(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

static const char *class_name(enum ocsf_class class)
{
	switch (class) {
	case OCSF_PROCESS:
		return "Process Activity";
	case OCSF_USER_ACCESS:
		return "User Access Management";
	case OCSF_NETWORK:
		return "Network Activity";
	case OCSF_HTTP:
		return "HTTP Activity";
	default:
		return "Base Event";
	}
}

static json_t *event_metadata(const struct ocsf_event *event)
{
	char uid[33];

	if (io_random_hex(uid, sizeof(uid)) < 0)
		return NULL;
	return json_pack("{s:s, s:o*, s:o*, s:s, s:s, s:[s, s*], s:{s:s, s:s, s:s}}", "event_code",
			 event->code, "tenant_uid", ocsf_text(event->context), "correlation_uid",
			 ocsf_text(event->job), "uid", uid, "version", OCSF_VERSION, "profiles", "host",
			 event->disposition ? "security_control" : NULL, "product", "name", "workfs",
			 "vendor_name", "workfs", "version", WORKFS_VERSION);
}

static json_t *disposition_fields(enum ocsf_disposition disposition)
{
	static const struct {
		const char *name, *action;
		int action_id;
	} table[] = {
		[OCSF_ALLOWED] = { "Allowed", "Allowed", 1 },   [OCSF_BLOCKED] = { "Blocked", "Denied", 2 },
		[OCSF_APPROVED] = { "Approved", "Allowed", 1 }, [OCSF_DELAYED] = { "Delayed", "Asked", 99 },
		[OCSF_REJECTED] = { "Rejected", "Denied", 2 },
	};

	if (disposition == OCSF_UNDECIDED)
		return json_object();
	return json_pack("{s:i, s:s, s:i, s:s}", "action_id", table[disposition].action_id, "action",
			 table[disposition].action, "disposition_id", disposition, "disposition",
			 table[disposition].name);
}

void ocsf_send(const struct ocsf_event *event, json_t *fields)
{
	AUTO(json_decref) json_t *own = fields;
	AUTO(json_decref) json_t *decision = disposition_fields(event->disposition);
	AUTO(json_decref) json_t *line = NULL;
	AUTO(free) char *text = NULL;
	json_t *actor = event->user ? json_pack("{s:{s:o}}", "user", "name", ocsf_text(event->user))
				    : json_pack("{s:s}", "app_name", "workfs");

	line = json_pack("{s:I, s:i, s:i, s:s, s:i, s:s, s:i, s:i, s:i, s:o*, s:o, s:{s:i, s:o}, s:o}",
			 "time", (json_int_t)(clock_wall_us() / 1000), "category_uid", event->class / 1000,
			 "class_uid", event->class, "class_name", class_name(event->class), "activity_id",
			 event->activity, "activity_name", event->activity_name, "type_uid",
			 (int)event->class * 100 + event->activity, "severity_id", event->severity,
			 "status_id", event->status, "status_detail", ocsf_text(event->detail), "metadata",
			 event_metadata(event), "device", "type_id", DEVICE_SERVER, "name",
			 ocsf_text(node_name), "actor", actor);
	/* In ASCII, nothing that a user wrote can end a line or drive a terminal. */
	if (json_object_update(line, decision) == 0 && json_object_update(line, own) == 0)
		text = json_dumps(line, JSON_COMPACT | JSON_ENSURE_ASCII);
	sink_push(text);
}

static void audit_dropped(uint64_t count)
{
	struct ocsf_event event = {
		.code = "audit.dropped",
		.class = OCSF_BASE,
		.activity = OCSF_ACTIVITY_OTHER,
		.activity_name = "Drop",
		.status = OCSF_FAILURE,
		.severity = OCSF_HIGH,
		.detail = "lines were dropped while the audit log took none",
	};

	ocsf_send(&event, json_pack("{s:{s:I}}", "unmapped", "dropped", (json_int_t)count));
}

int audit_start(const struct config *config, const char *node, const char *spare_folder, struct fault *fault)
{
	AUTO(free) char *spare = NULL;

	if (!config->audit_log)
		return 0;
	snprintf(node_name, sizeof(node_name), "%s", node);
	shows_commands = config->audit_commands;
	if (config->audit_log[0] == '/')
		return sink_start(config->audit_log, audit_dropped, fault);
	if (!spare_folder)
		return sink_start(NULL, audit_dropped, fault);
	spare = path_join(spare_folder, SPARE_FILE);
	if (!spare)
		return fault_set(fault, -ENOMEM, "open the audit log");
	log_line("only \"workfs serve\" has a standard output, so audit lines go to \"%s\"", spare);
	return sink_start(spare, audit_dropped, fault);
}

void audit_stop(void)
{
	sink_stop();
}
