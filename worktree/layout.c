#include "worktree/layout.h"

#include <stdio.h>
#include <string.h>

#include "fs/context/context.h"

_Static_assert(REPO_NAME_MAX == CONTEXT_ID_MAX, "names and ids share their rules");

int repo_check_name(const char *name, struct fault *fault)
{
	const char *flaw = context_id_flaw(name);

	return flaw ? fault_say(fault, -EINVAL, "invalid repository name \"%.140s\": %s", name, flaw) : 0;
}

char *alternates_for_lfs(const char *root, const char *name, const char *folder)
{
	static const char ups[] = "../../../../../../../../../../../../../../../../../../../../../../../../";
	char *text = NULL;
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	if (!stream)
		return NULL;
	for (int length = (int)strlen("../../../"); length < (int)sizeof(ups); length += (int)strlen("../"))
		fprintf(stream, "#/../%.*s" REPOS_DIR "/" BORROWED_DIR "/%s/%s\n", length, ups, name, folder);
	if (root && !strchr(root, '\n'))
		fprintf(stream, "#/../%s.%s/" REPOS_DIR "/" BORROWED_DIR "/%s/%s\n", ups, root, name, folder);
	if (fclose(stream) == 0)
		return text;
	free(text);
	return NULL;
}
