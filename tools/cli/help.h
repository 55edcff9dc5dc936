/* --help, written from the tables of commands and options. */
#pragma once

#include "tools/cli/args.h"

/* Describes command; or if that is NULL, those of group; or if that is NULL too, them all. */
void help_print(const struct command *commands, const char *group, const struct command *command);
