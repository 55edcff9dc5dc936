#include <string.h>

#include "fs/context/usage-file.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct usage_file usage_file;

	memset(&usage_file.page, 0, USAGE_FILE_SIZE);
	memcpy(&usage_file.page, data, size < USAGE_FILE_SIZE ? size : USAGE_FILE_SIZE);
	usage_file_seal(&usage_file.page);
	if (usage_file_check(&usage_file.page, USAGE_FILE_SIZE) < 0)
		return 0;
	usage_file_record_count(&usage_file, usage_file_slices(&usage_file), size % 2);
	usage_file_seal(&usage_file.page);
	if (usage_file_check(&usage_file.page, USAGE_FILE_SIZE) < 0)
		abort();
	return 0;
}
