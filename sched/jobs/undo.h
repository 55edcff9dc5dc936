/* A job's place in its context's history, and the job that is an undo: it has no sandbox, only a file call.
 */
#pragma once

#include "fs/history/history.h"
#include "sched/core/caller.h"

struct undo_options {
	char step[STEP_ID_SIZE]; /* "": the newest that is in effect */
	bool since, force;
};

struct job_undo {
	bool is_wanted;
	struct undo_options options;
	bool finds_unfinished; /* an undo or an edit in place, which is rolled back before the job begins */
	struct caller caller;  /* of its file calls. It has the principal of whoever submitted the job. */
};
