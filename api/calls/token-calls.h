/* The operations that make, list and revoke tokens. */
#pragma once

#include "api/calls/call.h"

int token_create_call(const struct call *call, struct fault *fault);
int token_list_call(const struct call *call, struct fault *fault);
int token_revoke_call(const struct call *call, struct fault *fault);
