/* The table of tools. Each one's schema, and the check of its arguments, come from the same rows. */
#pragma once

#include "api/mcp/request.h"

enum mcp_type {
	MCP_TEXT,
	MCP_FLAG,
	MCP_INTEGER,
	MCP_POSITIVE, /* a whole number from 1 */
	MCP_NUMBER,
};

struct mcp_argument {
	const char *name;
	enum mcp_type type;
	bool is_required;
	const char *description;
};

struct mcp_tool {
	const char *name, *title, *description;
	bool writes, is_idempotent;
	bool serves_viewers; /* although it can write */
	void (*run)(struct mcp_request *request);
	struct mcp_argument arguments[10]; /* ends with a zeroed one */
	const char *fields; /* the structured content's own properties, as JSON Schema; NULL if a result may
			       have none */
};

/* The result of tools/list. */
json_t *tools_list(const struct mcp_session *session);

const struct mcp_tool *tool_find(const char *name);

/* Checks the arguments, which may be NULL, and runs the request's tool. */
void tool_run(struct mcp_request *request, const json_t *arguments);

/* bash.c */
void bash_run(struct mcp_request *request);
void bash_resume(struct mcp_request *request);

/* Cancels the request's job, if it has or gets one. The request will have no response. */
void bash_cancel(struct mcp_request *request);

/* The same for a request that another copy of the session has. */
void bash_cancel_elsewhere(struct mcp_session *session, const json_t *id);

/* elicit.c */
bool elicit_is_possible(const struct mcp_session *session);
void elicit_ask(struct mcp_request *request);
void elicit_withdraw(struct mcp_request *request);
bool elicit_is_open(const struct mcp_request *request);

/* Takes any response from the client. result is NULL for an error. */
void elicit_answer(struct mcp_session *session, const json_t *id, const json_t *result);

/* follow.c. The second is for bash, with a background job that has not ended. */
void follow_run(struct mcp_request *request);
void follow_started(struct mcp_request *request);

/* report.c. A result about a job, in the making. */
struct job_report {
	json_t *fields;
	struct buffer summary, notes, body; /* the notes follow the summary */
	int64_t cut_at[2];                  /* where a stream's left-out bytes begin, or -1 */
	bool is_redrawn;
};

struct job_report job_report_new(const struct mcp_request *request);
void auto_job_report_clear(struct job_report *report);
void report_add_stream(struct job_report *report, const char *name, const struct buffer *text);

/* Each ends the request. The last two tell of its latest receipt, and the last one also takes the output from
 * that. */
void report_send(struct mcp_request *request, const char *outcome, struct job_report *report);
void report_ended(struct mcp_request *request, struct job_report *report);
void report_job(struct mcp_request *request);

/* history.c */
void history_tool_run(struct mcp_request *request);
void diff_tool_run(struct mcp_request *request);
void undo_tool_run(struct mcp_request *request);

/* If a receipt or a file call's result was a step, adds that to fields, and a line to summary. */
void history_note_step(const json_t *result, json_t *fields, struct buffer *summary);

/* image.c. The media type of a file that begins so, if a model can look at it; otherwise NULL. */
const char *image_type_of(const char *data, size_t size);

/* Finds the width and height of an image of that type. False if they, or the image's end, are missing. */
bool image_measure(const char *type, const char *data, size_t size, uint32_t sides[2]);

/* Goes on with a call of read that has found an image. */
void image_read(struct mcp_request *request, int64_t size);

/* instructions.c. Answers initialize, once the session has its terms. */
void instructions_run(struct mcp_request *request);

/* read.c */
void read_run(struct mcp_request *request);

/* search.c */
void search_run(struct mcp_request *request);

/* files.c */
void write_run(struct mcp_request *request);
void edit_run(struct mcp_request *request);
void list_run(struct mcp_request *request);
void stat_run(struct mcp_request *request);
void move_run(struct mcp_request *request);
void delete_run(struct mcp_request *request);
