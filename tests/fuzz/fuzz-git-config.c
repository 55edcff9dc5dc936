/* Whatever a job's config holds, the result is plain lines that the filter would keep as they are. */
#include <string.h>

#include "base/cleanup.h"
#include "fs/view/gate/git-config.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(buffer_clear) struct buffer once = { 0 };
	AUTO(buffer_clear) struct buffer twice = { 0 };

	git_config_is_generated((const char *)data, size);
	if (git_config_filter((const char *)data, size, &once) < 0 ||
	    git_config_filter(buffer_front(&once), buffer_size(&once), &twice) < 0)
		return 0;
	if (!git_config_is_generated(buffer_front(&once), buffer_size(&once)) ||
	    !git_config_is_harmless(buffer_front(&once), buffer_size(&once)) ||
	    memchr(buffer_front(&once), 0, buffer_size(&once)) || buffer_size(&once) != buffer_size(&twice) ||
	    memcmp(buffer_front(&once), buffer_front(&twice), buffer_size(&once)) != 0)
		abort();
	return 0;
}
