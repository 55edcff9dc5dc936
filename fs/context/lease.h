/* The right to run a context's jobs and to open its receipts: a lock on the volume. */
#pragma once

#include <sys/stat.h>

#include "fs/context/context.h"
#include "fs/volume/mail.h"

struct lease {
	int fd, mark_fd, edits_fd;
	bool is_marked;
	int64_t generation; /* above that of every earlier holder, and durable */
	struct stat
		holder_status; /* of the holder's file, before it was last found to have that generation */
};

/* Where a node listens. */
struct node_address {
	char url[288]; /* "": nowhere */
	char pin[56];  /* with TLS, its certificate's public key, as "sha256//BASE64" */
};

/* The last node to take a lease. */
struct holder {
	char node[256];
	char inbox[MAIL_NAME_SIZE]; /* "": it can't be asked */
	struct node_address address;
	int64_t generation;
	bool is_leaving; /* it is this node, which has let go for the sake of another */
};

/*
 * address is optional. -EBUSY, at once, if another node has it. For a moment after it has passed, the last
 * holder is named.
 */
int lease_take(struct context *context, const char *node, const char *inbox,
	       const struct node_address *address, struct lease **ret, struct fault *fault);

/*
 * For reading the receipts on a read-only volume: keeps every node from taking the lease, and has no
 * generation. -EBUSY as above.
 */
int lease_share(struct context *context, struct lease **ret, struct fault *fault);

/* Tells other nodes of the holder's new address. */
int lease_announce(const struct context *context, struct lease *lease, const char *node, const char *inbox,
		   const struct node_address *address, struct fault *fault);

int lease_read_holder(const struct context *context, struct holder *ret, struct fault *fault);

/*
 * -ENOLINK: the lease is lost. It sees a successor, and a lock file that was removed. Only with
 * asks_storage, which costs a synchronous write, does it see a lock that has expired and is still free. Only
 * such a call may run beside another.
 */
int lease_confirm(const struct context *context, struct lease *lease, bool asks_storage, struct fault *fault);

/*
 * Shows other nodes whether the context has a live job here. The mark is a lock, so it goes with a dead node.
 * If it can't be made, they take the context for idle.
 */
void lease_mark_live(const struct context *context, struct lease *lease, bool is_live);

/* Whether a node has made that mark, and which. It takes no lock, and asks no node. */
bool lease_find_live(const struct volume *volume, const char *id, struct holder *ret);

/*
 * An edit replaces a file, and would lose what a job on another node writes to the old one. So each side
 * first shows itself and then looks for the other. An edit does both here, with a descriptor of
 * STATE_FILES_LOCK that it closes after its rename. -EAGAIN if a node other than inbox's has a live job.
 */
int lease_hold_off_jobs(const struct context *context, int lock_fd, const char *inbox, struct fault *fault);

/* The job's side, after the mark. -EBUSY if an edit has not finished in time. */
int lease_await_edits(const struct context *context, struct lease *lease, int64_t timeout_ms,
		      struct fault *fault);

void lease_release(struct lease *lease);
DEFINE_AUTO(lease, lease_release)
