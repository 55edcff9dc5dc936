/* The server's end of control.h's sockets, and reading the fields of a request. Sending is thread-safe. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/fault.h"

#define REQUEST_FDS_MAX 2

struct request {
	json_t *json;
	int fds[REQUEST_FDS_MAX]; /* negative if it did not come; whoever keeps one takes it */
};

/* Receives the descriptors that belong to request->json. */
void request_take_descriptors(struct request *request);
void auto_request_clear(struct request *request);

int request_text(const json_t *request, const char *key, char **ret, struct fault *fault);
int request_id(const json_t *request, const char *key, unsigned *ret, struct fault *fault);
int request_flag(const json_t *request, const char *key, bool *ret, struct fault *fault);

/* Answers with the fault if it has a code, and otherwise with reply. */
int daemon_link_answer(const json_t *request, json_t *reply, const struct fault *fault);

/* Takes over event. Without a daemon it is dropped. */
void daemon_link_tell(json_t *event);

/* "linger" and "resume". */
int daemon_link_linger(struct request *request, struct fault *fault);
int daemon_link_resume(struct request *request, struct fault *fault);

/* Whether another daemon could take the server up; and whether one has it now. */
bool daemon_link_may_linger(void);
bool daemon_link_is_up(void);

/* The control socket has closed. The second waits for the next daemon, and is false if none can come. */
void daemon_link_down(void);
bool daemon_link_await(void);
