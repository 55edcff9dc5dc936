/* Whether there is room to write behind: in the stage, on the node and on the volume. Private. Thread-safe.
 */
#pragma once

#include "fs/view/common/view.h"

/* path is the file by which the node's servers share out node_max_bytes. */
int room_open(const char *path, int64_t max_bytes, int64_t node_max_bytes);

/* False if the volume is so full that it may refuse what the stage has accepted. It may ask the volume. */
bool room_on_volume(const struct view *view);

/* That, and whether the stage may grow by so much. */
bool room_take(const struct view *view, int64_t bytes);

/* Gives the node back what the stage no longer holds. */
void room_trim(void);
