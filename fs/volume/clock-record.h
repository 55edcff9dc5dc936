/*
 * Keeps one wrong clock from making things look old. Most storage takes file times from the node, so the
 * daemons keep a record, .workfs/clock.json, of the time that has certainly been reached.
 *
 * That time follows the slowest clock: it goes back at once, and forward as fast as time is seen to pass. A
 * leap may be a wrong clock or a volume that was idle. It counts once it has lasted, and no clock has been
 * behind it meanwhile. Records are still dated by the wall clock, so none is dated before the certain time.
 */
#pragma once

#include <stdint.h>

#include "fs/volume/volume.h"

/*
 * For a daemon, when it starts and then every minute. It can take seconds on shared storage. A large leap
 * must last for as long as the daemon keeps anything, which is kept_ms. A failure only keeps things for
 * longer.
 */
void clock_record_update(struct volume *volume, int64_t kept_ms);

/* These read the record, and give no later time than the wall clock. */

/* For what can't be undone. */
int64_t clock_record_certain_us(const struct volume *volume);

/* The wall clock, unless the volume has evidence against it. */
int64_t clock_record_likely_us(const struct volume *volume);
