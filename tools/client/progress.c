#include "tools/client/progress.h"

#include <stdbool.h>

#include "api/common/text.h"
#include "base/cleanup.h"

#define CLEAR_LINE "\r\033[K"
#define STEP_WIDTH 40

static bool is_shown;

void progress_show(const json_t *progress)
{
	json_int_t done = number_at(progress, "done");
	json_int_t total = number_at(progress, "total");
	AUTO(free) char *step = text_of(json_object_get(progress, "step"), STEP_WIDTH);

	if (!step || !json_object_get(progress, "step") || !isatty(STDERR_FILENO))
		return;
	is_shown = true;
	if (total > 0)
		dprintf(STDERR_FILENO, CLEAR_LINE "%s: %lld%% (%lld of %lld)", step, done * 100 / total, done,
			total);
	else
		dprintf(STDERR_FILENO, CLEAR_LINE "%s: %lld", step, done);
}

void progress_clear(void)
{
	if (is_shown)
		dprintf(STDERR_FILENO, CLEAR_LINE);
	is_shown = false;
}
