#include "api/calls/access.h"

#include <string.h>

static const char *const role_names[] = {
	[ROLE_NONE] = "none",   [ROLE_VIEWER] = "viewer", [ROLE_AGENT] = "agent",
	[ROLE_ADMIN] = "admin", [ROLE_SOCKET] = "socket",
};

const char *role_name(enum role role)
{
	return role_names[role];
}

enum role role_from_name(const char *name)
{
	for (enum role role = ROLE_VIEWER; role <= ROLE_ADMIN; role++) {
		if (strcmp(name, role_names[role]) == 0)
			return role;
	}
	return ROLE_NONE;
}

int access_check_role(const struct principal *principal, enum role least, const char *what,
		      struct fault *fault)
{
	if (principal->role >= least)
		return 0;
	if (least == ROLE_SOCKET)
		return fault_say(fault, ACCESS_FORBIDDEN, "%s is open to no token, only to the Unix socket",
				 what);
	return fault_say(fault, ACCESS_FORBIDDEN, "%s needs the role %s, and this token's role is %s", what,
			 role_name(least), role_name(principal->role));
}

int access_check_context(const struct principal *principal, const char *context, const char *what,
			 struct fault *fault)
{
	if (!principal_is_bound(principal) || (context && strcmp(context, principal->context) == 0))
		return 0;
	return fault_say(fault, ACCESS_FORBIDDEN, "%s is refused: this token reaches only context \"%s\"",
			 what, principal->context);
}
