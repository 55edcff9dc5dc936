/* The route of Rossoctl's file browser. A context's id is unique, so namespace and agent are ignored. */
#pragma once

#include "api/http/exchange.h"

extern const struct http_adapter rossoctl_adapter;
