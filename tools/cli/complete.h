/*
 * "workfs __complete PARTIAL WORD...", which the scripts in packaging/completions call at each Tab.
 *
 * It looks at the volume itself, so it starts no daemon and creates nothing.
 */
#pragma once

#include "tools/cli/args.h"

/*
 * Prints what may follow the words, which end with NULL, and starts with partial: a line for each, with a
 * description after a tab if it has one. For "--name=...", those are values, without the option. The one line
 * ":files" or ":folders" leaves it to the shell.
 */
void complete_print(const struct command *commands, const char *partial, char *const *words);
