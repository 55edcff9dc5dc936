#include "sched/core/principal.h"

#include <pwd.h>
#include <stdio.h>

const char *principal_name(struct principal *principal, uid_t uid)
{
	struct passwd entry, *user = NULL;
	char names[2048];

	if (principal->name[0])
		return principal->name;
	getpwuid_r(uid, &entry, names, sizeof(names), &user);
	if (user)
		snprintf(principal->name, sizeof(principal->name), "%s", user->pw_name);
	else
		snprintf(principal->name, sizeof(principal->name), "uid %u", uid);
	return principal->name;
}
