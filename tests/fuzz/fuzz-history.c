#include "tests/fuzz/fuzz.h"
#include "tests/unit/history-properties.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *text = strndup((const char *)data, size);
	struct journal journal = { 0 };

	check_step_name(text);
	check_xattrs((const char *)data, size);
	check_index(data, size);
	check_amending(data, size);
	check_journal(data, size);
	journal_from_bytes(data, size, &journal);
	PROPERTY(check_journal(buffer_front(&journal.unwritten), buffer_size(&journal.unwritten)) ==
		 (int)(size / 6));
	buffer_clear(&journal.unwritten);
	return 0;
}
