/* MCP's Streamable HTTP transport, at /mcp. */
#pragma once

#include "api/http/exchange.h"

extern const struct http_adapter mcp_adapter;
