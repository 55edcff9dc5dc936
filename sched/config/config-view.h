/* The "view" key of workfs.json, and what "bind" rules out. docs/reference/sandbox.md has the reasons. */
#pragma once

#include "base/jsonfile.h"

/* How a refusal names the setting, and the way out that is always open. */
#define BIND_SETTING "\"view\": \"bind\""
#define BIND_OR_FUSE "or use a node with \"view\": \"fuse\""

/* Call it once the other keys have been read, and so are well-formed. */
int view_config_read(const struct jsonfile *file, bool *ret_binds, struct fault *fault);
