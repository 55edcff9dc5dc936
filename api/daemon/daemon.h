/* The daemon as a process: its runtime folder, its signals, and the order in which it starts and stops. */
#pragma once

#include <stdbool.h>

#include "api/http/server.h"
#include "base/fault.h"

/* wire.h gives their meaning. */
struct daemon_options {
	const char *volume_path, *config_path, *runtime_path;
	bool on_demand, is_guest;
	struct http_options http;
};

/* Serves until it is stopped. */
int daemon_run(const struct daemon_options *options, struct fault *fault);
