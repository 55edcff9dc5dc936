#include "sched/system/etc-rule.h"

#include <fnmatch.h>
#include <string.h>

#include "base/cleanup.h"

const char *const etc_records[ETC_RECORD_COUNT] = { DPKG_STATUS, "/var/lib/ucf/hashfile" };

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

int etc_rule_load(struct shipped *shipped)
{
	int r = 0;

	for (size_t i = 0; r == 0 && i < ETC_RECORD_COUNT; i++)
		r = shipped_load(shipped, etc_records[i], conffile_parse);
	return r;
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

bool data_holds_private_key(const char *data, size_t size)
{
	static const char *const key_marks[] = { "PRIVATE KEY-----", "PRIVATE KEY BLOCK-----" };

	for (size_t i = 0; i < COUNT_OF(key_marks); i++)
		if (memmem(data, size, key_marks[i], strlen(key_marks[i])))
			return true;
	return false;
}
