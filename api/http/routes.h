/* The routes that belong to no other program's protocol. */
#pragma once

#include "api/http/exchange.h"

extern const struct http_adapter health_adapter, metrics_adapter, nodes_adapter;
