/* Mcp-Session-Id: a session's terms, signed with the bearer token, which every node sees and none stores. */
#pragma once

#include "api/mcp/session.h"

#define SESSION_ID_SIZE 72

int session_id_write(const struct mcp_terms *terms, const char *token, char text[SESSION_ID_SIZE]);

/* -EINVAL: it was not made for this token. */
int session_id_read(const char *text, const char *token, struct mcp_terms *ret);
