/* Which routes (fs/view/server/control.h) a context's views get. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* seen_at: where its users have the view's root. NULL without memory. */
json_t *view_routes_make(const char *context, const json_t *manifest, const char *seen_at, bool for_jobs);

/* Takes over the jobs' routes, and adds what the users of a mount at seen_at must read instead. */
json_t *view_routes_share(json_t *routes, const char *context, const json_t *manifest, const char *seen_at);
