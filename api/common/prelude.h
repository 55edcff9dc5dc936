/*
 * A command's folder and variables, as a few words of shell in front of it:
 *
 *     { cd './data' && export A='1'; } || exit; COMMAND
 *
 * The policy and whoever approves the job therefore see them, as they would if the user had typed them.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/fault.h"
#include "sched/receipts/prelude-end.h"

struct prelude {
	const char *cwd;         /* optional */
	const json_t *variables; /* optional */
	bool merges_output;      /* standard error goes to standard output */
};

/* -EINVAL unless bash takes a variable of that name as text. */
int prelude_check_name(const char *name, struct fault *fault);

/* -EINVAL unless variables is absent, null, or an object of strings with such names. */
int prelude_check_variables(const json_t *variables, struct fault *fault);

/* *ret is malloc'd. */
int prelude_add(const struct prelude *prelude, const char *command, char **ret, struct fault *fault);

/*
 * Takes the variables' values, which are often secrets, out of every receipt and standing approval within an
 * operation's result. After -ENOMEM some may remain.
 */
int prelude_hide_values(json_t *result);
