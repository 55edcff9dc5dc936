#include <string.h>

#include "base/verdict.h"
#include "fs/volume/lock-reach.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *table = strndup((const char *)data, size);
	struct fault fault;

	if (table && (lock_reach_judge(table, 1, false, &fault) == VERDICT_PASSED) != !fault.remedy[0])
		abort();
	return 0;
}
