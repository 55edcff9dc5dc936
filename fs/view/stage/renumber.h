/*
 * Ends the aliases of files that were staged (alias.h). Git's index has the numbers and change times that the
 * job saw, and git would read each such file again. So an index that the job wrote gets the real ones.
 *
 * Private. Thread-safe. The caller holds no lock, and serves no request.
 */
#pragma once

#include "fs/view/common/view.h"

void renumber_all(struct view *view);
void renumber_if_too_many(struct view *view);
