#include "sched/system/etc-rule.h"

#include <fnmatch.h>
#include <md5.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "sched/system/package-records.h"

const char *const etc_records[ETC_RECORD_COUNT] = { "/var/lib/dpkg/status", "/var/lib/ucf/hashfile" };

/* Names that hold credentials, at any depth and in any case. A site's own package may ship one filled in. */
static const char *const secret_names[] = {
	"*.key",  "*.keytab",   "*.p12",       "*.pfx",     "*_key",    "*condarc",     "*credential*",
	"*netrc", "*npmrc",     "*passw*",     "*secret*",  "*token",   "*token[._-]*", "*yarnrc*",
	".env",   "auth.conf*", "environment", "gitconfig", "pip.conf", "private",      "sources.list*",
};

static const char *const left_out_paths[] = {
	/* They would reset PATH and the prompt. */
	"bash.bashrc",
	"profile",
	/* ssh refuses a file here that seems not to be root's, and in a job none does. */
	"ssh/ssh_config.d/*",
	/* Only the host's own services read these. */
	".git",
	"apparmor.d",
	"cron.*",
	"init.d",
	"logrotate.d",
	"pam.d",
	"rc?.d",
	"systemd",
	"workfs",
};

struct shipped_file {
	struct table_item item;
	char md5[MD5_DIGITS + 1];
	char path[];
};

static int rule_add(struct etc_rule *rule, const struct conffile *conffile)
{
	size_t size = strlen(conffile->path) + 1;
	struct shipped_file *file = malloc(sizeof(*file) + size);

	if (!file)
		return -ENOMEM;
	memcpy(file->md5, conffile->md5, sizeof(file->md5));
	memcpy(file->path, conffile->path, size);
	table_add(&rule->shipped, &file->item, text_hash(file->path));
	return 0;
}

int etc_rule_load(struct etc_rule *rule)
{
	AUTO(free) char *line = NULL;
	size_t capacity = 0;
	int r = 0;

	for (size_t i = 0; r == 0 && i < ETC_RECORD_COUNT; i++) {
		FILE *stream = fopen(etc_records[i], "re");
		struct conffile conffile;

		if (!stream)
			continue;
		while (r == 0 && getline(&line, &capacity, stream) > 0)
			r = conffile_parse(line, &conffile) ? rule_add(rule, &conffile) : 0;
		fclose(stream);
	}
	return r;
}

void etc_rule_clear(struct etc_rule *rule)
{
	for (size_t i = 0; rule->shipped.count > 0 && i <= rule->shipped.mask; i++)
		for (struct table_item *item = table_chain(&rule->shipped, i), *next; item; item = next) {
			next = item->next;
			free(CONTAINER_OF(item, struct shipped_file, item));
		}
	table_clear(&rule->shipped);
}

static bool matches_any(const char *const *patterns, size_t count, const char *text, int flags)
{
	for (size_t i = 0; i < count; i++)
		if (fnmatch(patterns[i], text, flags | FNM_PATHNAME) == 0)
			return true;
	return false;
}

bool name_suggests_secret(const char *name)
{
	return matches_any(secret_names, COUNT_OF(secret_names), name, FNM_CASEFOLD);
}

bool etc_is_left_out(const char *path)
{
	return name_suggests_secret(basename(path)) ||
	       matches_any(left_out_paths, COUNT_OF(left_out_paths), path, 0);
}

/* md5 may be NULL. */
static bool rule_has(const struct etc_rule *rule, const char *path, const char *md5)
{
	uint64_t hash = text_hash(path);

	TABLE_EACH (file, &rule->shipped, hash, struct shipped_file, item) {
		if (!strcmp(file->path, path) && (!md5 || !strcmp(file->md5, md5)))
			return true;
	}
	return false;
}

bool etc_rule_is_shipped(const struct etc_rule *rule, const char *path)
{
	return rule_has(rule, path, NULL);
}

bool etc_rule_is_unchanged(const struct etc_rule *rule, const char *path, const char *data, size_t size)
{
	char md5[MD5_DIGEST_STRING_LENGTH];

	return rule_has(rule, path, MD5Data((const uint8_t *)data, size, md5));
}

bool data_holds_private_key(const char *data, size_t size)
{
	static const char *const key_marks[] = { "PRIVATE KEY-----", "PRIVATE KEY BLOCK-----" };

	for (size_t i = 0; i < COUNT_OF(key_marks); i++)
		if (memmem(data, size, key_marks[i], strlen(key_marks[i])))
			return true;
	return false;
}
