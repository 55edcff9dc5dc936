/* Answering a caller with a receipt, which may be that of an earlier job with the same key. */
#pragma once

#include "sched/core/caller.h"
#include "sched/receipts/receipt.h"

/* It first reads a retry's standard input, and fails the call if the job had another. */
void caller_reply_receipt(struct caller *caller, const struct receipt *receipt);

/* -EEXIST. The difference follows "which". */
int key_explain_taken(const char *key, const char *job_id, const char *difference, struct fault *fault);
