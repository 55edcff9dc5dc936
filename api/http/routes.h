/* Every adapter that the HTTP server serves. */
#pragma once

#include "api/http/exchange.h"

extern const struct http_adapter health_adapter;
extern const struct http_adapter nodes_adapter;
extern const struct http_adapter rest_adapter;
extern const struct http_adapter metrics_adapter;
extern const struct http_adapter opensandbox_adapter, rossoctl_adapter;
extern const struct http_adapter mcp_adapter;

/* In the order in which they are tried. Ends with NULL. */
extern const struct http_adapter *const http_adapters[];
