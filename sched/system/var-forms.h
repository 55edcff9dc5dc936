/* Knows the files that installed software generates in /var and needs there, by their names and first bytes.
 */
#pragma once

#include <stdbool.h>

#define GEMS_FOLDER "/var/lib/gems"

struct var_form;

/* The forms of a folder of /var/lib or /var/cache, or NULL. The functions below take NULL too. */
const struct var_form *var_forms_find(const char *folder);

/* Paths are relative to that folder. Whether a file with a form could lie beneath this one. */
bool var_forms_reach(const struct var_form *forms, const char *path);

/* dir_fd is the folder of the file, which is a regular one. */
bool var_forms_match(const struct var_form *forms, int dir_fd, const char *path);
