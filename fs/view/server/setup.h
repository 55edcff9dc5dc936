/* Putting views together, and replacing their routes and rules. For the control thread alone. */
#pragma once

#include <jansson.h>

#include "fs/view/common/view.h"

/* What all views share: first the volume and the context, then the tables, and the quota with its threads. */
int view_open_base(struct view *base, const char *volume_path, const char *context_id, struct fault *fault);
int view_start_base(struct view *base, struct fault *fault);

/* A view with the owner, the routes and the rules of a request, and no connection yet. */
int view_new(struct view *base, bool for_jobs, const json_t *request, struct view **ret, struct fault *fault);

/* For any thread, once the view has none of its own. */
void view_free(struct view *view);
DEFINE_AUTO(view, view_free)

/* control.h's "routes" and "rules". A fault in the array leaves the old ones. */
int view_answer(struct view *view, const char *op, const json_t *request, struct fault *fault);

/* Rules that are in force already cost only a comparison. */
bool view_has_rules(const struct view *view, const json_t *rules);
int view_set_rules(struct view *view, const json_t *rules, struct fault *fault);
