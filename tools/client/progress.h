/* One line on standard error that shows how far a long operation is, if that is a terminal. */
#pragma once

#include <jansson.h>

/* progress is {"step", "done", "total"}. */
void progress_show(const json_t *progress);
void progress_clear(void);
