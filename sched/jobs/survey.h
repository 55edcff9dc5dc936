/*
 * Notes the state of everything on the host that decides what a sandbox shows and masks, so that a later
 * look can tell whether one built in between is still what would be built now.
 *
 * Both block on the host's folders, though never on the volume. One thread at a time.
 */
#pragma once

#include "sched/jobs/scheduler.h"

struct survey;

/*
 * -EAGAIN: something changed so recently that another change might leave the same times.
 * -E2BIG: it would take too many paths to tell. -ENOTSUP: a pattern has a form that is not followed.
 */
int survey_new(const struct scheduler *scheduler, const struct masks *masks, struct survey **ret);
void survey_free(struct survey *survey);
DEFINE_AUTO(survey, survey_free)

bool survey_is_current(const struct survey *survey);

/* Reads a mount table of /proc from its start. *ret is malloc'd. */
int mount_table_read(int fd, char **ret);
