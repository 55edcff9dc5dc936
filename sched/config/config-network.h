/* The "network" object of workfs.json. docs/reference/configuration.md gives each key's meaning. */
#pragma once

#include "base/jsonfile.h"

/* A NULL string was not given. */
struct network_config {
	bool allows_public;
	char *upstream_proxy; /* http://[USER:PASSWORD@]HOST[:PORT]. It may hold a secret: never show it. */
	char *no_proxy;       /* joined by commas */
	char *ca_file;        /* absolute; trusted for real servers besides the system's CAs */
};

int network_config_read(const struct jsonfile *file, const struct jsonfile_member *member,
			struct network_config *network, struct fault *fault);
void network_config_clear(struct network_config *network);
