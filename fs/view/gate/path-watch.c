#include "fs/view/gate/path-watch.h"

#include <string.h>

#include "base/path.h"

void path_watch_note(const json_t *watches, const char *path, json_t *touched)
{
	const char *suffix = strrchr(path, '.'), *watched;
	const json_t *label;

	if (suffix && strcmp(suffix, ".lock") == 0)
		return;
	json_object_foreach ((json_t *)watches, watched, label) {
		/* Moving a folder above a watched path takes that path away too. */
		if (json_is_string(label) && (path_beneath(path, watched) || path_beneath(watched, path)))
			json_object_set(touched, json_string_value(label), json_true());
	}
}
