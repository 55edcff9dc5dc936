/* Who a caller is, and how far they may go. A plain value: copy it freely. api/calls/access.h applies it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "fs/context/context.h"

#define TOKEN_ID_SIZE 17
#define TOKEN_NAME_MAX 64

/* Each may do all that those before it may. A zeroed principal may do nothing. */
enum role {
	ROLE_NONE,
	ROLE_VIEWER,
	ROLE_AGENT,
	ROLE_ADMIN,
	ROLE_SOCKET, /* the daemon's user or root, on the Unix socket. No token has it. */
};

struct principal {
	enum role role;
	char context[CONTEXT_ID_MAX + 1]; /* the only one that it reaches; "": all */
	char token[TOKEN_ID_SIZE];        /* its token's id; "": it has none */
	char name[TOKEN_NAME_MAX + 32];   /* in receipts; "": that of the caller's uid */
	int64_t expires_us;               /* on the wall clock; 0: never */
};

static inline bool principal_is_bound(const struct principal *principal)
{
	return principal->context[0] != '\0';
}

/* May block. Gives a principal that has no name that of the user, or "uid N". */
const char *principal_name(struct principal *principal, uid_t uid);
