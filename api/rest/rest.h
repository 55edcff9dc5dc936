/* The /v1 routes, which docs/reference/http.md and openapi.json describe. routes.c lists these handlers. */
#pragma once

#include "api/rest/request.h"

extern const struct http_adapter rest_adapter;

/* contexts.c */
extern const struct bridge_hooks rest_context_page_hooks, rest_created_hooks;
void rest_export_context(struct exchange *exchange);
void rest_create_context(struct exchange *exchange);
void rest_list_ports(struct exchange *exchange);
void rest_list_worktrees(struct exchange *exchange);

/* jobs.c */
extern const struct bridge_hooks rest_job_page_hooks, rest_approval_page_hooks;
void rest_submit_job(struct exchange *exchange);
void rest_approve_job(struct exchange *exchange);
void rest_show_job(struct exchange *exchange);
void rest_read_output(struct exchange *exchange);

/* history.c */
extern const struct bridge_hooks rest_step_page_hooks;
void rest_undo(struct exchange *exchange);

/* events.c */
void rest_follow_job(struct exchange *exchange);

/* streams.c */
void rest_open_terminal(struct exchange *exchange);
void rest_open_stream(struct exchange *exchange);
void rest_pass_request(struct exchange *exchange);

/* download.c */
void rest_read_file(struct exchange *exchange);

/* Sets Content-Range from what file.read announces. With false, it has refused a range that is empty. */
bool rest_set_range(struct exchange *exchange, const json_t *stat);

/* files.c */
void rest_change_file(struct exchange *exchange);

/* Answers with a file's description and its ETag. */
extern const struct bridge_hooks rest_file_hooks;

void rest_set_etag(struct exchange *exchange, const json_t *stat);

/* Refuses a request whose If-Match or If-None-Match is malformed, and then gives false. */
bool rest_check_conditions(struct exchange *exchange);

/* Whether they hold for a file with that tag, or with NULL for none: 0, 412, or for a read 304. */
int rest_judge_conditions(const struct exchange *exchange, const char *etag, bool is_read);
void rest_refuse_conditions(struct exchange *exchange);
