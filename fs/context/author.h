/* Who a context's commits are by: "Name <email>", as "git_author" in .context.json. */
#pragma once

#include "fs/context/context.h"

#define AUTHOR_KEY "git_author"
#define AUTHOR_MAX 255 /* bytes in all */

/* -EINVAL, with the cause, for text that git would refuse or record differently. */
int author_parse(const char *text, struct author *ret, struct fault *fault);

/* NULL if the file names none, or can't be read. It lasts until the next call. One thread at a time. */
const struct author *context_author(struct context *context);
