/*
 * Tells whether a job changed anything at or beneath some paths outside its context, which the change log
 * leaves out. Not thread-safe.
 */
#pragma once

#include <jansson.h>

/*
 * watches is {PATH: LABEL, ...}, and both it and path start at the view's root. If the change bears on one,
 * its label becomes a key of touched. A lock file, named *.lock, is no change.
 */
void path_watch_note(const json_t *watches, const char *path, json_t *touched);
