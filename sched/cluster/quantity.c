#include "sched/cluster/quantity.h"

#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define BINARY_UNITS "KMGTPE"
#define DECIMAL_UNITS "num kMGTPE"
#define EXPONENT_MAX 1000 /* far past where every number has become 1 or INT64_MAX */

/* digits times ten to the exponent. Kept in decimal, so that no spelling loses precision. */
struct number {
	unsigned char digits[QUANTITY_LENGTH_MAX + 20]; /* the lowest first; 2^60 adds 19 */
	int count, exponent;
};

/* Returns what follows the number. */
static const char *number_read(struct number *number, const char *text)
{
	const char *end = text + strspn(text, DIGITS);

	if (*end == '.') {
		number->exponent = -(int)strspn(end + 1, DIGITS);
		end += 1 - number->exponent;
	}
	for (const char *digit = end; digit > text;) {
		if (*--digit != '.')
			number->digits[number->count++] = *digit - '0';
	}
	return end;
}

static void number_multiply(struct number *number, unsigned factor)
{
	unsigned carry = 0;

	for (int i = 0; i < number->count || carry > 0; i++) {
		carry += number->digits[i] * factor;
		number->digits[i] = carry % 10;
		carry /= 10;
		if (i == number->count)
			number->count++;
	}
}

static bool number_add_exponent(struct number *number, const char *text)
{
	const char *digits = text + (*text == '+' || *text == '-');
	long value = strtol(digits, NULL, 10);

	if (!*digits || digits[strspn(digits, DIGITS)])
		return false;
	number->exponent += (*text == '-' ? -1 : 1) * (int)(value > EXPONENT_MAX ? EXPONENT_MAX : value);
	return true;
}

static bool number_scale(struct number *number, const char *suffix)
{
	const char *unit;

	if (!suffix[0])
		return true;
	if (!suffix[1] && suffix[0] != ' ' && (unit = strchr(DECIMAL_UNITS, suffix[0]))) {
		number->exponent += 3 * (int)(strlen(" kMGTPE") - strlen(unit));
		return true;
	}
	if (!strcmp(suffix + 1, "i") && (unit = strchr(BINARY_UNITS, suffix[0]))) {
		for (size_t i = strlen(unit); i <= strlen(BINARY_UNITS); i++)
			number_multiply(number, 1024);
		return true;
	}
	return (suffix[0] == 'e' || suffix[0] == 'E') && number_add_exponent(number, suffix + 1);
}

static int64_t number_round_up(const struct number *number)
{
	bool has_fraction = false;
	int64_t value = 0;

	for (int i = number->count - 1; i >= 0 || i + number->exponent >= 0; i--) {
		int digit = i >= 0 ? number->digits[i] : 0;

		if (i + number->exponent < 0)
			has_fraction |= digit > 0;
		else if (__builtin_mul_overflow(value, 10, &value) ||
			 __builtin_add_overflow(value, digit, &value))
			return INT64_MAX;
	}
	return value + (has_fraction && value < INT64_MAX);
}

int64_t quantity_parse(const char *text)
{
	struct number number = { 0 };
	const char *suffix;

	if (strlen(text) > QUANTITY_LENGTH_MAX)
		return -EINVAL;
	suffix = number_read(&number, text + (*text == '+'));
	if (number.count == 0 || !number_scale(&number, suffix))
		return -EINVAL;
	return number_round_up(&number);
}

const char *quantity_format(int64_t bytes, char buffer[QUANTITY_TEXT_SIZE])
{
	static const char *const units[][7] = {
		{ "", "k", "M", "G", "T", "P", "E" },
		{ "", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei" },
	};
	int64_t counts[] = { bytes, bytes };
	int powers[] = { 0, 0 }, best;

	for (int i = 0; i < 2; i++) {
		for (int base = i ? 1024 : 1000; counts[i] != 0 && counts[i] % base == 0; counts[i] /= base)
			powers[i]++;
	}
	best = counts[1] < counts[0];
	snprintf(buffer, QUANTITY_TEXT_SIZE, "%" PRId64 "%s", counts[best], units[best][powers[best]]);
	return buffer;
}
