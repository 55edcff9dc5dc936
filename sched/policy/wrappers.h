/* Programs that run a command which their arguments name, and the options of each. */
#pragma once

enum {
	NEEDS_RULE = 1 << 0,   /* it does more than start the command in some manner */
	ASSIGNS = 1 << 1,      /* NAME=value may come before the command */
	JOINS = 1 << 2,        /* the command's words are joined into a script, unless with -x */
	TAKES_SCRIPT = 1 << 3, /* -c SCRIPT may stand where the command would */
	ONLY_SCRIPT = 1 << 4,  /* it runs that or a shell, and operands are no command */
	MOVES = 1 << 5,        /* the command may start in another folder */
};

struct wrapper {
	const char *name;
	unsigned flags;
	unsigned operands;          /* before the command */
	const char *queries;        /* letters with which it runs nothing */
	const char *shorts, *longs; /* as in the judge's struct options */
};

/* NULL if the program is no wrapper. */
const struct wrapper *wrapper_find(const char *name);

/* How many colons follow the letter in shorts, or -1 if it is not there. */
int letter_colons(const char *shorts, char letter);
