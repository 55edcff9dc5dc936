/* The parts of the host that process 1 looks at while it builds a sandbox. */
#pragma once

#include "sched/sandbox/job-user.h"
#include "sched/sandbox/sandbox.h"

static const char *const system_paths[] = { "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32" };

#define QUOTED(word) #word
#define TEXT_OF(macro) QUOTED(macro)

#define ALTERNATIVES_PATH "/etc/alternatives"

/* In the system copy, in place of the host's. Process 1 mounts each context's own over the first. */
static const struct {
	const char *name, *text;
} own_etc_files[] = {
	{ "passwd", "" },
	{ "group", "root:x:0:\n" JOB_USER_NAME ":x:" TEXT_OF(JOB_USER_ID) ":\nnogroup:x:65534:\n" },
	{ "hostname", JOB_USER_HOST "\n" },
	{ "hosts", "127.0.0.1 localhost\n::1 localhost ip6-localhost\n127.0.1.1 " JOB_USER_HOST "\n" },
	{ "nsswitch.conf",
	  "passwd: files\ngroup: files\nhosts: files dns\nprotocols: files\nservices: files\n" },
	{ "resolv.conf", "nameserver " SANDBOX_RESOLVER "\n" },
	/* The manual of 0.1.0 has users keep this in their NODE_OPTIONS, and Node.js won't start without it.
	 */
	{ "workfs-node.cjs", "" },
};

/* In these, the system copy has an empty folder for each that jobs get. */
#define OUTLINED_RUN 0
static const char *const outlined_folders[] = { [OUTLINED_RUN] = "/run", "/var/lib", "/var/cache" };

/* In this folder of the system copy, links name what process 1 masks in those. */
#define STRAYS_NAME "strays"

/* These, like each of sandbox.paths, may be a Java installation, or hold several. */
static const char *const java_folders[] = { "/usr/lib/jvm", "/usr/lib64/jvm", "/usr/java", "/usr/local" };

/* Within one: from Java 9 on, before that, and in a conda environment. */
static const char *const java_keystores[] = { "lib/security/cacerts", "jre/lib/security/cacerts",
					      "lib/jvm/lib/security/cacerts" };

/* Where denied programs are looked for. */
static const char *const system_folders[] = {
	"usr/bin",          "usr/sbin",        "bin",       "sbin",        "usr/local/bin",
	"usr/local/sbin",   "usr/local/*/bin", "usr/games", "usr/libexec", "usr/libexec/git-core",
	"usr/lib/git-core", "usr/lib/*/bin",
};

/* Within each of sandbox.paths. */
static const char *const extra_folders[] = { "", "bin", "sbin", "libexec", "*/bin", "*/sbin" };
