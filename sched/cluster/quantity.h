/* Kubernetes's quantities, as counts of bytes. */
#pragma once

#include <stdint.h>

#define QUANTITY_LENGTH_MAX 64
#define QUANTITY_TEXT_SIZE 24

/*
 * A decimal number and one of: Ki to Ei; n, u, m, or k to E; an exponent, as in 1e9; nothing. As in
 * Kubernetes, a part of a byte is rounded up, and what is too large gives INT64_MAX. -EINVAL: it is
 * malformed, negative, or longer than QUANTITY_LENGTH_MAX.
 */
int64_t quantity_parse(const char *text);

/* Exactly, in the largest unit that allows it. Returns buffer. */
const char *quantity_format(int64_t bytes, char buffer[QUANTITY_TEXT_SIZE]);
