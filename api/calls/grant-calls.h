/* The operations on grants. */
#pragma once

#include "api/calls/call.h"

int grant_add_call(const struct call *call, struct fault *fault);
int grant_list_call(const struct call *call, struct fault *fault);
int grant_revoke_call(const struct call *call, struct fault *fault);
