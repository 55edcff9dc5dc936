/*
 * The daemon's side of one job's sandbox. Process 1 is started first and builds
 * the sandbox; only then is it told what to run. So a job can be recorded, with
 * its process, before anything has run, and a sandbox can be prepared ahead.
 *
 * Nothing here blocks or touches the volume. Use it from the daemon's main
 * thread alone: process 1 dies with the thread that started it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/fault.h"
#include "sched/config/isolation.h"
#include "sched/sandbox/limit-entry.h"
#include "sched/sandbox/netns.h"

#define SANDBOX_NONCE_SIZE 33             /* 32 hex digits and a NUL */
#define SANDBOX_COMMAND_MAX (1024 * 1024) /* a script, or all arguments together with their NULs */
#define SANDBOX_PROXY_PORT 29128          /* on the job's 127.0.0.1; below the ports that Linux hands out */
#define SANDBOX_RESOLVER "127.0.0.53"
#define SANDBOX_TRUST_PATH "/etc/workfs-ca.crt"
#define SANDBOX_KEYSTORE_PATH "/etc/workfs-ca.jks"
#define SANDBOX_KEYSTORE_SUFFIX                                                                              \
	".jks" /* after the bundle's path on the host: the same certificates, for Java */

/* A prepared tree is a mount namespace with the read-only part of a sandbox. No job ever runs in it. */
enum tree_use {
	TREE_NONE,
	TREE_KEEP, /* process 1 leaves one behind, if it can */
	TREE_COPY, /* it starts from a copy of one, and doesn't look at the host */
};

/* Lists end with NULL. Nothing is referred to after sandbox_start returns. */
struct sandbox_spec {
	const char *init_program;
	struct isolation_config isolation;
	struct netns *netns;        /* all sandboxes that share one must have the same uid and gid */
	struct limit_entry *limits; /* optional. Its descriptors are closed once it has been sent. */
	const char *system_copy;    /* a folder as in sched/system/system-copy.h */
	/* A folder that holds the view, or with binds its outline. If it is NULL, the view comes from
	 * view_keeper_fd, as fs/view/server/control.h says. */
	const char *view_mount;
	int view_keeper_fd;
	const char *view_root;   /* a folder of the view, to show in place of it; or NULL */
	const char *volume_path; /* where the job sees it */
	const char *context_id;
	uid_t uid; /* on the host; never root */
	gid_t gid;
	char *const *binds;           /* for a view without FUSE, as in binds.h; or NULL */
	char *const *paths;           /* shown read-only besides the built-in list */
	char *const *bin;             /* in PATH before the system's folders */
	char *const *env;             /* NAME=value */
	char *const *hidden;          /* out of reach even where they lie beneath a shown path */
	char *const *base_env;        /* NAME=value, which env overrides */
	char *const *denied_programs; /* names */
	char *const *denied_paths;    /* absolute patterns, as in base/glob.h */
	char *const *files;           /* in pairs: an absolute path, and the text to show there */
	const char *trust_bundle; /* optional: shown as SANDBOX_TRUST_PATH, and in place of the system's */
	unsigned required_layers;
	int64_t grace_ms; /* for stragglers */
	enum tree_use tree_use;
	int tree_fd; /* TREE_COPY: from an earlier sandbox with the same spec */
};

struct terminal_size {
	uint16_t rows, columns;
};

struct sandbox_command {
	const char *nonce;
	const char *script;            /* run by bash; or NULL, and then */
	char *const *argv;             /* a program, looked up in PATH, and its arguments */
	int64_t timeout_ms;            /* after which process 1 stops it unasked; 0: never */
	int64_t stop_grace_ms;         /* between SIGTERM and SIGKILL */
	struct terminal_size terminal; /* zeros: none. With one, all output goes to stdout_fd. */
	bool is_background;
};

enum sandbox_event_kind {
	SANDBOX_READY,  /* built: layers is set, and sandbox_run may be called */
	SANDBOX_FAILED, /* fault says why; the command has not run and never will */
	SANDBOX_EXITED, /* the shell has ended: nonce, exit_code and signal are set */
	SANDBOX_DONE,   /* so has everything else: nonce, stragglers and the resource use are set */
};

struct sandbox_event {
	enum sandbox_event_kind kind;
	unsigned layers;          /* those in force */
	bool old_root_is_covered; /* SANDBOX_READY: not unmounted, since pivot_root was refused */
	char nonce[SANDBOX_NONCE_SIZE];
	bool timed_out; /* process 1 stopped the job at its timeout */
	int exit_code;  /* 128 + signal, if there was one */
	int signal;     /* or 0 */
	int stragglers; /* processes that had to be killed after the shell exited by itself */
	int64_t user_cpu_us, system_cpu_us, max_rss_bytes;
	int64_t excess_memory_bytes; /* what the job held when process 1 killed it for that; or 0 */
	struct fault fault;
};

/* All descriptors are non-blocking. The caller may close the pipes, leaving -1. */
struct sandbox {
	pid_t pid;
	int pid_fd;     /* readable once process 1, and so its whole PID namespace, is gone */
	int channel_fd; /* readable when sandbox_next_event has something */
	int stdin_fd, stdout_fd, stderr_fd;
	int tree_fd; /* after TREE_KEEP and SANDBOX_READY, for the caller to take; or -1 */
};

int sandbox_start(const struct sandbox_spec *spec, struct sandbox **ret, struct fault *fault);

/* Returns 1 with an event, 0 if there is none yet, and -EPIPE once no more can come. */
int sandbox_next_event(struct sandbox *sandbox, struct sandbox_event *ret);

/* If stdin_fd has been closed, the command reads /dev/null. On an error it has not run. */
int sandbox_run(struct sandbox *sandbox, const struct sandbox_command *command, struct fault *fault);

/* Asks process 1 to end the job, with SIGTERM and then SIGKILL, and to report as usual. */
void sandbox_stop(struct sandbox *sandbox);

/* Both after sandbox_run. The signal goes to the terminal's foreground, or else to the shell's process group.
 */
int sandbox_signal(struct sandbox *sandbox, int signal);
int sandbox_resize(struct sandbox *sandbox, struct terminal_size size);

/* Kills process 1, and with it the job. No report follows. */
void sandbox_kill(struct sandbox *sandbox);

/* Kills process 1 if it lives, reaps it if it has ended, and closes everything. Does not wait. */
void sandbox_free(struct sandbox *sandbox);
