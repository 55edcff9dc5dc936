/* What a principal may do. operation_call applies it, so an adapter only fills in its caller's principal. */
#pragma once

#include "base/fault.h"
#include "sched/core/principal.h"

/* Codes that no file operation gives. */
#define ACCESS_UNKNOWN (-ENOKEY)         /* no token, or one that is unknown, expired or revoked */
#define ACCESS_FORBIDDEN (-EKEYREJECTED) /* a good token that may not do this */

const char *role_name(enum role role);

/* Knows only the roles that a token can have. ROLE_NONE for any other name. */
enum role role_from_name(const char *name);

/* Each gives 0 or ACCESS_FORBIDDEN. what is the subject of the message, such as an operation's name. */
int access_check_role(const struct principal *principal, enum role least, const char *what,
		      struct fault *fault);

/* context NULL stands for the whole node or volume. */
int access_check_context(const struct principal *principal, const char *context, const char *what,
			 struct fault *fault);
