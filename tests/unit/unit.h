/* What every unit test shares. A test program defines unit_register; main.c does the rest. */
#pragma once

#include <check.h>
#include <stdint.h>

#include "base/fault.h"

void unit_register(TCase *tests);

/* Each test starts in an empty folder of its own, removed afterwards. This is its absolute path. */
const char *unit_dir(void);

/* Creates or replaces a file. */
void unit_write_file(const char *path, const char *text);

/* A number below bound from a seeded sequence, for property tests. */
unsigned unit_random(uint64_t *state, unsigned bound);

/* Fails with the fault's sentence if result is negative. */
#define ASSERT_OK(result, fault) ck_assert_msg((result) >= 0, "%s: %s", #result, FAULT_MESSAGE(fault))
