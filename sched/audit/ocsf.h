/* What all lines share. The numbers and field names are those of OCSF_VERSION. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define OCSF_VERSION "1.7.0"

enum ocsf_class {
	OCSF_BASE = 0,
	OCSF_PROCESS = 1007,
	OCSF_USER_ACCESS = 3005,
	OCSF_NETWORK = 4001,
	OCSF_HTTP = 4002,
};

#define OCSF_ACTIVITY_OTHER 99

enum ocsf_status {
	OCSF_UNKNOWN,
	OCSF_SUCCESS,
	OCSF_FAILURE,
};

enum ocsf_severity {
	OCSF_INFORMATIONAL = 1,
	OCSF_LOW,
	OCSF_MEDIUM,
	OCSF_HIGH,
};

/* The security_control profile's disposition_id, from which its action_id follows. */
enum ocsf_disposition {
	OCSF_UNDECIDED = 0, /* the line is no decision, and goes without that profile */
	OCSF_ALLOWED = 1,
	OCSF_BLOCKED = 2,
	OCSF_APPROVED = 8,
	OCSF_DELAYED = 14,
	OCSF_REJECTED = 25,
};

struct ocsf_event {
	const char *code; /* ours, such as "job.start" */
	enum ocsf_class class;
	int activity;
	const char *activity_name;
	enum ocsf_status status;
	enum ocsf_severity severity;
	enum ocsf_disposition disposition;
	const char *context, *job, *user, *detail; /* optional, and any bytes */
};

/* Whether lines may hold a job's command, or parts of it. */
bool ocsf_shows_commands(void);

/* These give NULL for what is not known, which json_pack's "o*" leaves out: OCSF has no nulls. */
json_t *ocsf_text(const char *text);
json_t *ocsf_number(json_int_t number);
const char *ocsf_text_of(const json_t *object, const char *key);

/* Takes over fields, the class's own, and sends them with those that all lines have. */
void ocsf_send(const struct ocsf_event *event, json_t *fields);
