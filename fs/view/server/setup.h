/* Putting a view together, and replacing its routes and rules. For the control thread alone. */
#pragma once

#include "fs/view/common/view.h"

/* Opens the volume and the context. The caller has set the identity and the flags. */
int view_open(struct view *view, const char *volume_path, const char *context_id, struct fault *fault);

/* Makes the tables, and starts their threads. */
int view_start(struct view *view, struct fault *fault);

/* Replaces the routes with those of a JSON array. A fault in the array leaves the old ones. */
int view_set_routes(struct view *view, const json_t *routes, struct fault *fault);

/* The same for the file rules (rules.h). Those that are in force already cost only a comparison. */
int view_set_rules(struct view *view, const json_t *rules, struct fault *fault);
