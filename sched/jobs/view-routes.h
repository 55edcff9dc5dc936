/* Which routes (fs/view/control.h) a context's views get. */
#pragma once

#include <jansson.h>

/* seen_at: where jobs have the view mounted, or NULL for a view that no job uses. NULL without memory. */
json_t *view_routes_make(const char *context, const char *seen_at);
