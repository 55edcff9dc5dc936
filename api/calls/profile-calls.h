/* The operations on fs/context/profile.h, for the table in operations.c. */
#pragma once

#include "api/calls/call.h"

/* Makes the context if need be. Answers as profile_show_call does. */
int profile_set_call(const struct call *call, struct fault *fault);

/* {"context": its description, "profile", "held_elsewhere": another node was the last to take its lease} */
int profile_show_call(const struct call *call, struct fault *fault);

/* {ID: profile}, of those that the principal may see. */
int profile_list_call(const struct call *call, struct fault *fault);
