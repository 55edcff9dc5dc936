#include "sched/store/proc-stat.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define NAME_FIELD 2
#define START_TIME_FIELD 22
#define DIGITS_MAX 18 /* can't overflow */

int proc_stat_start_time(const char *text, int64_t *ret)
{
	/* A process chooses its own name, parentheses and spaces included. No later field has a ')'. */
	const char *next = strrchr(text, ')');
	size_t digits;

	for (int field = NAME_FIELD; next && field < START_TIME_FIELD; field++)
		next = strchr(next + 1, ' ');
	if (!next)
		return -EBADMSG;
	digits = strspn(++next, "0123456789");
	if (digits == 0 || digits > DIGITS_MAX || next[digits] != ' ')
		return -EBADMSG;
	*ret = strtoll(next, NULL, 10);
	return 0;
}
