/*
 * Whoever asked for an operation, as the scheduler sees them. Each adapter
 * (the socket, for one) embeds a caller in its own connection.
 *
 * A caller must stay alive until its finish method has been called, even if the
 * client has left. Methods must not call back into the scheduler. An operation
 * that returns a fault has done nothing; otherwise it finishes its caller, at
 * once or later.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/fault.h"
#include "base/list.h"
#include "fs/context/context.h"
#include "fs/volume/mail.h"
#include "sched/core/principal.h"

struct caller;

struct caller_methods {
	/* The job's receipt is durable. */
	void (*accepted)(struct caller *caller, const char *job_id);
	void (*output)(struct caller *caller, int stream, const char *data, size_t size);
	/* Bytes that the client has yet to take. Call caller_drained when they are gone. */
	size_t (*backlog)(struct caller *caller);
	/* Asks for one caller_input. */
	void (*want_input)(struct caller *caller);
	/* How far a long operation is: {"step", "done", "total"}. */
	void (*progress)(struct caller *caller, const json_t *progress);
	/* Comes exactly once, last, with a borrowed result or with a fault. */
	void (*finish)(struct caller *caller, const json_t *result, const struct fault *fault);
};

/* How a caller gets a job's output. */
enum delivery {
	DELIVER_IN_RECEIPT,
	DELIVER_LIVE,   /* through the output method, as it comes */
	DELIVER_STORED, /* through the output method, from the receipt */
};

/* What a request asked for in vain, because an earlier job had its key. */
enum {
	IGNORED_TIMEOUT = 1 << 0,
	IGNORED_PARALLEL = 1 << 1,
	IGNORED_STDIN = 1 << 2,
};

/* The events of a caller, for the operation that has attached it. Each is optional. */
struct caller_handler {
	void (*input)(struct caller *caller, const char *data, size_t size);
	void (*drained)(struct caller *caller);
	void (*cancel)(struct caller *caller);
	void (*leave)(struct caller *caller);
	void (*detach)(struct caller *caller); /* comes last */
};

/* How to run an operation again, if it finds its context packed, and how to send it to another node. */
struct caller_retry {
	/* NULL: it fails instead. Unpacks the context, and then calls run. */
	int (*unpack)(struct caller *caller, struct fault *fault);
	void (*run)(struct caller *caller);
	char context[CONTEXT_ID_MAX + 1];
	bool is_use; /* of the context, for its expiry */
	unsigned count;

	/* For run. The caller owns params until it is finished. */
	struct service *service;
	const char *operation;
	json_t *params;
};

/* What outlasts one try of an operation that is forwarded. See peer-forward.h. */
struct caller_forwarding {
	/* {"job": the id for a job that it makes, "node": where it was called, "at": when}; the holder's too
	 */
	json_t *origin;
	char call[MAIL_NAME_SIZE];
	unsigned strays;
	int64_t silent_since_us;
	int64_t declined_generation; /* of the lease whose holder would rather hand it over */
	bool stays_here;
};

struct caller {
	const struct caller_methods *methods;
	uid_t uid;
	gid_t gid;
	struct principal principal;
	bool is_remote; /* another node, whose call is never passed on */

	/* The operation's own. */
	const struct caller_handler *handler;
	void *operation; /* for the handler */
	struct caller_retry retry;
	struct caller_forwarding forwarding;
	struct list link;
	enum delivery delivery;
	bool submitted;     /* it asked for the job to run, and so may cancel it */
	bool replayed;      /* by repeating a key */
	bool repeats_input; /* and it has standard input, which must be the job's */
	unsigned ignored;
	bool canceled, left;
};

/* From the adapter. Each does nothing where it doesn't apply. */
void caller_input(struct caller *caller, const char *data, size_t size); /* size 0 ends the input */
void caller_drained(struct caller *caller);
void caller_cancel(struct caller *caller);
void caller_leave(struct caller *caller);

/* For one that is freed before its call has finished, as the daemon exits. */
void caller_clear(struct caller *caller);

/* From the operation. Attaching detaches it from any other, and finishing the call does too. */
void caller_attach(struct caller *caller, const struct caller_handler *handler, void *operation);
void caller_detach(struct caller *caller);

/*
 * Each finishes the call. caller_reply takes over result; NULL means no memory. After CONTEXT_PACKED,
 * caller_fail leaves the call to its retry instead.
 */
void caller_reply(struct caller *caller, json_t *result);
void caller_fail(struct caller *caller, const struct fault *fault);
