#include "fs/context/author.h"

#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "base/log.h"
#include "fs/context/metadata.h"
#include "fs/volume/storage.h"

int author_parse(const char *text, struct author *ret, struct fault *fault)
{
	size_t size = strlen(text), name_size;
	struct author author = { 0 };
	int used = 0;

	if (size > AUTHOR_MAX || !jsonx_is_utf8(text, size))
		return fault_say(fault, -EINVAL, "an author is at most %d bytes of UTF-8 text", AUTHOR_MAX);
	if (sscanf(text, " %255[^<>\1-\37]<%255[^<> \1-\37]> %n", author.name, author.email, &used) != 2 ||
	    (size_t)used != size || !author.name[strspn(author.name, " .,:;\"'\\")])
		return fault_say(fault, -EINVAL,
				 "an author must have the form \"Name <email>\", on one line");
	for (name_size = strlen(author.name); author.name[name_size - 1] == ' ';)
		author.name[--name_size] = 0;
	*ret = author;
	return 0;
}

static void author_load(struct context *context)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	struct fault fault;

	context->author.name[0] = 0;
	if (metadata_read(context->volume, context->id, context->fd, &file, NULL, &fault) < 0 || !file)
		return;
	AUTO(jsonfile_member_clear) struct jsonfile_member member = jsonfile_enter(file->root);

	while (jsonfile_next(file, &member) > 0) {
		if (strcmp(json_string_value(member.key), AUTHOR_KEY) != 0 || json_is_null(member.value) ||
		    author_parse(json_string_value(member.value) ?: "", &context->author, &fault) == 0)
			continue;
		fault_wrap(&fault, "pass over \"" AUTHOR_KEY "\" in \"%s\"", file->name);
		log_fault(&fault);
	}
}

const struct author *context_author(struct context *context)
{
	uint64_t version = storage_version(context->volume, context->fd, CONTEXT_FILE);

	if (!version || version != context->author_version)
		author_load(context);
	context->author_version = version;
	return context->author.name[0] ? &context->author : NULL;
}
