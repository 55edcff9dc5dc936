/*
 * Moves bytes between a job's pipes and its caller, and keeps the output for the
 * receipt. A caller that falls behind slows the job down, as a pipe would: it
 * never makes the daemon hold more than a fixed amount.
 */
#pragma once

#include <openssl/types.h>

#include "base/buffer.h"
#include "sched/core/caller.h"
#include "sched/core/loop.h"
#include "sched/receipts/receipt.h"

/* Tells one standard input from another, without keeping either. It starts as zeros. */
struct input_digest {
	EVP_MD_CTX *hash;
	int64_t bytes;
	bool has_ended;
};

/* Size 0 ends the input. */
int input_digest_add(struct input_digest *digest, const char *data, size_t size);

/* {"bytes", "ended", "sha256"}, or NULL without memory. Nothing can be added afterwards. */
json_t *input_digest_finish(struct input_digest *digest);
void input_digest_clear(struct input_digest *digest);

struct relay_stream {
	struct relay *relay;
	int *fd; /* the sandbox's */
	struct loop_watch watch;
	struct capture capture;
};

struct relay {
	struct caller *caller; /* that submitted the job, while it is there */
	struct relay_stream streams[STREAM_COUNT];
	size_t backlog_limit;
	struct output_buffer *recent;           /* if anyone has followed the job */
	void (*on_output)(struct relay *relay); /* optional */

	int *input_fd;
	struct loop_watch input_watch;
	struct buffer input;
	bool input_open;   /* more may come from the caller */
	bool input_asked;  /* and it has been asked for some */
	bool shares_input; /* it comes by relay_share_input, and never from the caller */
	bool digests_input;
	struct input_digest digest;
};

void relay_init(struct relay *relay, struct caller *caller, size_t output_limit, bool with_input);
int relay_start(struct relay *relay, struct loop *loop, struct sandbox *sandbox);

/* Once the job's processes are gone: takes what is left in the pipes, and lets go of them. */
void relay_finish(struct relay *relay);
void relay_clear(struct relay *relay);

/* Once the shell has exited: stragglers have little time, so a slow caller must not hold them up. */
void relay_hurry(struct relay *relay);

int relay_take_input(struct relay *relay, const char *data, size_t size);

/* With shares_input, also before relay_start. Size 0 ends it. -EPIPE: it has ended, or the job has closed it.
 */
int relay_share_input(struct relay *relay, const char *data, size_t size);

/* From the caller. */
bool relay_awaits_input(const struct relay *relay);
void relay_resume(struct relay *relay);
void relay_forget_caller(struct relay *relay);
