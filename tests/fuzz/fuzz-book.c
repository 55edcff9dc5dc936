#include <string.h>

#include "fs/volume/book.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct book book;

	memset(&book.page, 0, BOOK_SIZE);
	memcpy(&book.page, data, size < BOOK_SIZE ? size : BOOK_SIZE);
	book_seal(&book.page);
	if (book_check(&book.page, BOOK_SIZE) < 0)
		return 0;
	book_record_count(&book, book_slices(&book), size % 2);
	book_seal(&book.page);
	if (book_check(&book.page, BOOK_SIZE) < 0)
		abort();
	return 0;
}
