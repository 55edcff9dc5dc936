/* The part of place.h that finds the name that was meant. */
#include <stdio.h>
#include <string.h>
#include <unicase.h>
#include <unictype.h>
#include <unistr.h>

#include "base/dir.h"
#include "base/jsonx.h"
#include "sched/files/place.h"

#define NAMES_MAX 20000
#define LIKENESS_MAX 512

/* How a name looks. Case, accents, spaces, and the kind of a quote or a dash don't count. */
struct likeness {
	ucs4_t characters[LIKENESS_MAX];
	size_t size;
};

static bool likeness_of(const char *name, struct likeness *ret)
{
	size_t size = 0;
	AUTO(free)
	uint8_t *folded = u8_casefold((const uint8_t *)name, strlen(name), NULL, UNINORM_NFKD, NULL, &size);

	ret->size = 0;
	for (size_t at = 0; folded && at < size && ret->size < LIKENESS_MAX;) {
		ucs4_t character;

		at += u8_mbtouc(&character, folded + at, size - at);
		if (uc_is_property_quotation_mark(character))
			character = '\'';
		else if (uc_is_property_dash(character))
			character = '-';
		if (!uc_combining_class(character) && !uc_is_property_white_space(character) &&
		    !uc_is_property_default_ignorable_code_point(character))
			ret->characters[ret->size++] = character;
	}
	return folded;
}

void place_suggest(struct file_op *op, const struct place *place)
{
	AUTO(closedir) DIR *dir = place->dir_fd >= 0 ? dir_open(place->dir_fd) : NULL;
	struct likeness wanted, found;
	struct dirent *entry;

	if (!dir || !likeness_of(place->name, &wanted))
		return;
	for (int count = 0; count < NAMES_MAX && !op->is_stopped && dir_next(dir, &entry) > 0; count++) {
		AUTO(json_decref) json_t *name = NULL;
		AUTO(free) char *quoted = NULL;

		op->steps++;
		if (!likeness_of(entry->d_name, &found) || found.size != wanted.size ||
		    u32_cmp(found.characters, wanted.characters, found.size) != 0)
			continue;
		/* With escapes, since the difference may not be one that can be seen. */
		name = jsonx_string(entry->d_name);
		quoted = json_dumps(name, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
		if (quoted)
			fault_remedy(&op->fault, "did you mean %s?", quoted);
		return;
	}
}
