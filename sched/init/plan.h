/* Decides what a job's file tree holds. It looks at the host's tree, and changes nothing. */
#pragma once

#include "sched/init/init.h"
#include "sched/init/mount-steps.h"

/* Appends to steps. Refuses a volume or an extra path that can't be shown safely. */
int plan_make(const struct init_settings *settings, struct mount_steps *steps, struct fault *fault);
