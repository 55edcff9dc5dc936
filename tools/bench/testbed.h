/*
 * Where a run takes place: a daemon, a mount and contexts that are all its own.
 *
 * With its own daemon, a run neither queues behind a node's jobs nor has to judge whether stopping one is
 * safe. That daemon expires nothing, and ends with this process, however that ends.
 */
#pragma once

#include <jansson.h>

#include "fs/context/context.h"
#include "fs/context/temp-context.h"
#include "tools/client/places.h"

enum side {
	SIDE_RAW,
	SIDE_VIEW,
	SIDE_COUNT
};

struct testbed {
	struct places places; /* with the runtime folder of its own daemon */
	char home[PATH_MAX];  /* in the user's runtime folder; holds that one and the mount point */
	int home_fd;          /* locked while the run or its daemon lives */
	pid_t daemon;
	struct volume *volume;
	struct temp_context temp;
	int work_fds[SIDE_COUNT]; /* an empty folder on each side */
	int backing_fd;           /* the view's one, on the volume itself */
};

#define TESTBED_INIT                                                                                         \
	{                                                                                                    \
		.home_fd = -1, .temp.fd = -1, .work_fds = { -1, -1 }, .backing_fd = -1                       \
	}

/* Opens the volume, and removes what killed runs left there and on this machine. */
int testbed_open(struct testbed *testbed, const struct places *places, struct fault *fault);

int testbed_start_daemon(struct testbed *testbed, struct fault *fault);
int testbed_mount(struct testbed *testbed, struct fault *fault);

/* Removes whatever the three made, also after their failure. */
int testbed_close(struct testbed *testbed, struct fault *fault);

/* The id of one of the run's contexts. Returns id. */
const char *testbed_context(const struct testbed *testbed, const char *role, char id[CONTEXT_ID_MAX + 1]);

/* Calls its daemon, and takes params. ret is optional. */
int testbed_call(const struct testbed *testbed, const char *op, json_t *params, json_t **ret,
		 struct fault *fault);

/* fork, for a child in a session of its own that gets this signal when we die. */
pid_t testbed_fork(int death_signal);
