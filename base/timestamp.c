#include "base/timestamp.h"

#include <ctype.h>
#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>

static bool take_one_of(const char **text, const char *set)
{
	if (!**text || !strchr(set, **text))
		return false;
	++*text;
	return true;
}

static bool take_number(const char **text, int digits, int max, int *ret)
{
	for (*ret = 0; digits > 0; digits--, ++*text) {
		if (!isdigit((unsigned char)**text))
			return false;
		*ret = *ret * 10 + (**text - '0');
	}
	return *ret <= max;
}

/* timegm would turn 30 February into a day in March. */
static bool take_date(const char **text, int64_t *ret_seconds)
{
	int year, month, day;
	struct tm parts;

	if (!take_number(text, 4, 9999, &year) || !take_one_of(text, "-") ||
	    !take_number(text, 2, 12, &month) || !take_one_of(text, "-") || !take_number(text, 2, 31, &day))
		return false;
	parts = (struct tm){ .tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day };
	*ret_seconds = timegm(&parts);
	return parts.tm_mon == month - 1 && parts.tm_mday == day;
}

static bool take_time(const char **text, int64_t *ret_us)
{
	int hour, minute, second = 0;
	bool has_seconds;

	if (!take_number(text, 2, 23, &hour) || !take_one_of(text, ":") || !take_number(text, 2, 59, &minute))
		return false;
	has_seconds = take_one_of(text, ":");
	if (has_seconds && !take_number(text, 2, 60, &second))
		return false;
	*ret_us = (hour * 3600 + minute * 60 + second) * INT64_C(1000000);
	if (!has_seconds || !take_one_of(text, ".,"))
		return true;
	if (!isdigit((unsigned char)**text))
		return false;
	for (int64_t weight = 100000; isdigit((unsigned char)**text); weight /= 10, ++*text)
		*ret_us += (**text - '0') * weight;
	return true;
}

static bool read_zone(const char *text, int64_t *ret_seconds)
{
	int sign, hours, minutes = 0;

	*ret_seconds = 0;
	take_one_of(&text, " ");
	if (!strcasecmp(text, "Z") || !strcasecmp(text, "UTC") || !strcasecmp(text, "GMT"))
		return true;
	sign = *text == '-' ? -1 : 1;
	if (!take_one_of(&text, "+-") || !take_number(&text, 2, 23, &hours))
		return false;
	if ((take_one_of(&text, ":") || *text) && !take_number(&text, 2, 59, &minutes))
		return false;
	*ret_seconds = (int64_t)sign * (hours * 3600 + minutes * 60);
	return !*text;
}

int64_t timestamp_parse(const char *text)
{
	int64_t date_seconds, zone_seconds, us;

	if (!text || !take_date(&text, &date_seconds) || !take_one_of(&text, "Tt ") ||
	    !take_time(&text, &us) || !read_zone(text, &zone_seconds))
		return -EINVAL;
	us += (date_seconds - zone_seconds) * 1000000;
	return us > 0 ? us : -EINVAL;
}
