/* What holds for any content of the state file "editing". */
#pragma once

#include <string.h>

#include "sched/files/overwrite.h"

/* If it is taken, both contents fill it to its end, a whole file is left alone, and a shorter record is
 * refused. */
static inline bool editing_holds(const char *data, size_t size)
{
	AUTO(overwrite_clear) struct overwrite whole = { 0 };
	AUTO(overwrite_clear) struct overwrite cut = { 0 };

	if (overwrite_parse(data, size, &whole) < 0)
		return !whole.path;
	return whole.path && whole.old.data == data + strlen(data) + 1 && whole.old.size < size &&
	       whole.new.size < size &&whole.new.data ==
		       whole.old.data + whole.old.size &&whole.new.data + whole.new.size ==
		       data + size &&whole.modified.tv_nsec >= 0 &&
	       whole.modified.tv_nsec < 1000000000 && !overwrite_can_leave(&whole, whole.old) &&
	       !overwrite_can_leave(&whole, whole.new) &&
	       !overwrite_can_leave(&whole, (struct bytes){ data, size }) &&
	       overwrite_parse(data, size - 1, &cut) == -ENODATA;
}
