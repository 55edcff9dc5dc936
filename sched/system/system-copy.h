/*
 * The folder from which sandboxes get their /etc. One mount of a copy is cheaper than one for each file, and
 * a secret that is put into the host's /etc later can't appear in it. It is brought up to date in place, so
 * running jobs follow the host too. It holds:
 *
 *   etc/                       what etc-rule.h and etc-shapes.h show, and every sandbox's own files
 *   var/lib/, var/cache/, run/ an empty folder for each that var-rule.h finds
 *   strays/                    a link to each thing in those that jobs must not see
 *
 * Thread-safe. It blocks on the host's folders, though never on the volume.
 */
#pragma once

#include <stdint.h>

#include "base/fault.h"

struct system_copy;

/* Touches no file. The copy is kept in a folder of its own within parent, where a later daemon finds it. */
int system_copy_new(const char *parent, const char *volume_path, struct system_copy **ret,
		    struct fault *fault);
void system_copy_free(struct system_copy *copy);
DEFINE_AUTO(system_copy, system_copy_free)

const char *system_copy_path(const struct system_copy *copy);

/* Quick if the host has not changed. *ret_version, which is optional, changes whenever the copy has. */
int system_copy_refresh(struct system_copy *copy, uint64_t *ret_version, struct fault *fault);
