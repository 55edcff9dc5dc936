/* The command line: what its commands share. To add one, give it a row in commands.c. */
#pragma once

#include "tools/cli/args.h"
#include "tools/client/call.h"

enum {
	EXIT_USAGE = 2,
	EXIT_TIMED_OUT = 124,
	EXIT_WORKFS_FAILED = 125,
	EXIT_REJECTED = 126,
	EXIT_CANCELED = 130,
};

struct client {
	struct args args;
	bool json;
	bool exits_as_job; /* as the command's row says, unless the command changes it */
	bool places_found;
	struct places places;
};

/* Fills in places, once. With create, a missing volume is made. */
int client_find_places(struct client *client, bool create, struct fault *fault);

/* Runs a call. Its op and params default to the command's. */
int client_call(struct client *client, struct call *call, struct fault *fault);

/* Prints a result as JSON, or in the command's way for people. */
void client_print(const struct client *client, const json_t *result);

/* Calls the command's operation, and prints the result. */
int client_run_plain(struct client *client, struct fault *fault);

/* Sets a parameter, taking value. */
int client_set(struct client *client, const char *param, json_t *value, struct fault *fault);
