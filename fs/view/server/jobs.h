/*
 * control.h's requests about jobs and file calls. Each has a thread, so that one whose files hang holds up no
 * other, and so that the thread's end proves that the job changes nothing more. For the control thread.
 */
#pragma once

#include <jansson.h>

#include "fs/view/common/view.h"

/* The job's thread will answer. */
#define ANSWERED_LATER 1

int jobs_begin(struct view *view, json_t *request, struct fault *fault);
int jobs_attach(const json_t *request, struct fault *fault);
int jobs_end(json_t *request, struct fault *fault);

/* With NULL, all of them. One that has ended is no error. */
void jobs_abort(const json_t *request);
