#include <string.h>

#include "base/cleanup.h"
#include "sched/store/proc-stat.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *text = strndup((const char *)data, size);
	int64_t start = -1;

	if (text && (proc_stat_start_time(text, &start) == 0) != (start >= 0))
		abort();
	return 0;
}
