/* How the offer of a standing approval reads, at a terminal and in MCP. */
#pragma once

#include <jansson.h>

/* Malloc'd lines, safe to show, on what "always" would cover for a pending job. NULL without memory. */
char *always_describe(const json_t *receipt);
