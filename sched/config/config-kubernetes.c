/* The "kubernetes" object of workfs.json. */
#include <string.h>

#include "base/size.h"
#include "sched/config/config-reader.h"
#include "sched/config/config-text.h"

static int read_claim(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	if (!json_is_null(member->value) && !text_is_object_name(json_string_value(member->value) ?: ""))
		return REFUSE(reader, member,
			      "\"%s\" must name a PersistentVolumeClaim: a-z, 0-9, \"-\" and \".\"",
			      key->name);
	return read_name(reader, key, member);
}

static int read_cap(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	if (json_is_null(member->value))
		return 0;
	if (read_size(reader, key, member) < 0)
		return fault_remedy(reader->fault, "here, 0 or null turns growth off");
	return 0;
}

static int read_folder(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	const char *text = json_string_value(member->value) ?: "";

	if (!json_is_null(member->value) && text[0] != '/')
		return REFUSE(reader, member, "\"%s\" must be an absolute path", key->name);
	return read_name(reader, key, member);
}

int read_kubernetes(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	static const struct key keys[] = {
		{ "claim", read_claim, FIELD(kubernetes.claim), 0, 0 },
		{ "max_size", read_cap, FIELD(kubernetes.max_bytes), 0, SIZE_MAX_BYTES },
		{ "grow_at_percent", read_count, FIELD(kubernetes.grow_at_percent), 1, 99 },
		{ "check_interval_seconds", read_seconds, FIELD(kubernetes.check_interval_ms), 10, 86400000 },
		{ "recover", read_flag, FIELD(kubernetes.recovers), 0, 0 },
		{ "service_account_dir", read_folder, FIELD(kubernetes.account_dir), 0, 0 },
		{ 0 },
	};

	if (!json_is_object(member->value))
		return REFUSE(reader, member, "\"%s\" must be an object", key->name);
	return read_object(reader, keys, member->start);
}
