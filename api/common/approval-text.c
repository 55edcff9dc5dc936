#include "api/common/approval-text.h"

#include "api/common/text.h"
#include "base/buffer.h"
#include "base/cleanup.h"

#define FOR_SCRIPT "\"Always\" covers only this very script, whenever it is sent again in this workspace.\n"
#define FOR_COMMANDS                                                                                         \
	"\"Always\" covers each command that asks, in EVERY folder and repository of this workspace, in "    \
	"any script, whatever variables that exports.\n"

static bool append(struct buffer *buffer, const char *text)
{
	return text && buffer_append(buffer, text, strlen(text)) >= 0;
}

char *always_describe(const json_t *receipt)
{
	const json_t *always = json_object_get(json_object_get(receipt, "policy"), "always");
	AUTO(buffer_clear) struct buffer text = { 0 };

	if (string_is(json_array_get(always, 0), "scope", "script"))
		return strdup(FOR_SCRIPT);
	if (!append(&text, FOR_COMMANDS))
		return NULL;
	for (size_t i = 0; i < json_array_size(always); i++) {
		AUTO(free)
		char *line = text_of(json_object_get(json_array_get(always, i), "text"), TEXT_WHOLE);

		if (!append(&text, "    ") || !append(&text, line) || !append(&text, "\n"))
			return NULL;
	}
	return strndup(buffer_front(&text), buffer_size(&text));
}
