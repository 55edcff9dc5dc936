/* Plans what installed software needs besides /usr: /etc, and parts of /var, /run and /sys. */
#pragma once

#include "sched/init/mount-steps.h"

/* Appends the read-only steps for /var, /run and /sys. */
void system_steps_add_state(struct mount_steps *steps);

/* Appends the links that give way to any mount point of the same name, and so follow the steps that make
 * those. */
void system_steps_add_links(struct mount_steps *steps);

/* Puts the steps for /etc before all others, whose mount points it leaves room for. Call it after those. */
int system_steps_insert_etc(struct mount_steps *steps, struct fault *fault);

/* Appends the steps that follow the seal. */
void system_steps_add_writable(struct mount_steps *steps);

/*
 * For when the command is about to start. Servers put their sockets in their folders in /run, where other
 * jobs can reach them only if those are in scratch. They are, once a background job has run.
 */
void system_steps_place_services(bool is_background);

/* For the same moment. Makes or repairs the folder that /var/tmp leads to, if there is room. */
void system_steps_make_var_tmp(void);
