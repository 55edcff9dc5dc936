/*
 * Takes up a changed workfs.json and the certificates that it names: all of them, or nothing.
 *
 * Workers read the node's config and address without a lock, and jobs keep theirs. So one that is replaced
 * stays until the daemon ends. That costs a few kilobytes for each reload that changes something.
 */
#pragma once

#include "api/http/server.h"

/* Embed it. */
struct reload {
	struct service *service;
	struct http_server *http; /* or NULL */
	const struct http_options *options;
	bool is_guest;
	void (*applied)(struct reload *reload, const struct config *old);

	/* Private. */
	struct look look;
	const struct config *first;
	struct list kept;

	/* Of the reading that runs, or the last. */
	struct config *config;
	struct certificate *certificate;
	char *extra_trust;
	json_t *report;
	int status;
	struct fault fault;
};

/* Once the public members are set. */
void reload_init(struct reload *reload);

/* Answers the caller, if there is one, and logs the outcome. */
void reload_start(struct reload *reload, struct caller *caller);

/* Fails the reloads that are under way. */
void reload_stop(struct reload *reload);

/* Last of all. It accepts a zeroed one. */
void reload_clear(struct reload *reload);
