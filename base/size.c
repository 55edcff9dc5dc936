#include "base/size.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define WHOLE_DIGITS_MAX 19
#define PLACES_MAX 3

static int64_t unit_parse(const char *text)
{
	static const char prefixes[] = "KMGTP";
	const char *prefix = *text ? strchr(prefixes, toupper((unsigned char)*text)) : NULL;
	int64_t unit = 1, base = 1024;

	if (!prefix)
		return !*text || strcasecmp(text, "B") == 0 ? 1 : -EINVAL;
	if (strcasecmp(text + 1, "B") == 0)
		base = 1000;
	else if (text[1] && strcasecmp(text + 1, "i") != 0 && strcasecmp(text + 1, "iB") != 0)
		return -EINVAL;
	for (const char *step = prefixes; step <= prefix; step++)
		unit *= base;
	return unit;
}

int64_t size_parse(const char *text)
{
	size_t digits = strspn(text, DIGITS), places = 0;
	uint64_t whole = strtoull(text, NULL, 10);
	const char *rest = text + digits;
	int64_t thousandths = 0, unit, bytes;

	if (*rest == '.') {
		places = strspn(++rest, DIGITS);
		if (places == 0 || places > PLACES_MAX)
			return -EINVAL;
		for (size_t i = 0; i < PLACES_MAX; i++)
			thousandths = thousandths * 10 + (i < places ? rest[i] - '0' : 0);
		rest += places;
	}
	unit = unit_parse(rest + (rest[0] == ' ' && rest[1]));
	if (digits == 0 || digits > WHOLE_DIGITS_MAX || unit < 0 || (places > 0 && unit == 1) ||
	    whole > (uint64_t)(SIZE_MAX_BYTES / unit))
		return -EINVAL;
	bytes = (int64_t)whole * unit + thousandths * unit / 1000;
	return bytes > SIZE_MAX_BYTES ? -EINVAL : bytes;
}
