/*
 * Standing approvals: what an approver has let a context's jobs run "always". They are in the context's
 * private state, which no job sees, and only the approval of a pending job adds one.
 *
 *     {"id", "scope", "text", "rules", "job", "created_at", "created_by"}
 *
 * The scope is "command", for that text in any script, or "script", for a whole one. "rules" are those that
 * asked about it then. Any other rule still asks, and a denial always holds. All of these may block.
 */
#pragma once

#include "fs/context/context.h"
#include "sched/judge/judge.h"
#include "sched/receipts/receipt.h"

#define STANDING_MAX 256
#define STANDING_TEXT_MAX 65536

/* -EIO unless each is well formed. */
int standing_check(const json_t *approvals, struct fault *fault);

/* An array, which may be empty. */
int standing_read(const struct context *context, json_t **ret, struct fault *fault);

/* policy_judge, with the context's standing approvals. They are read only if the subject would ask. */
int standing_judge(const struct context *context, const struct policy *policy, const struct subject *subject,
		   struct judgement *ret, struct fault *fault);

/* Keeps what the judgement of an approved job asks about. */
int standing_add(const struct context *context, const struct receipt *receipt,
		 const struct judgement *judgement, struct fault *fault);

/* *ret is what it was. by is for the audit trail. -ENOENT: there is none. */
int standing_revoke(const struct context *context, const char *id, const char *by, json_t **ret,
		    struct fault *fault);
