/* workfs.json: the node's own settings. docs/reference/configuration.md describes each key. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/fault.h"
#include "fs/context/context.h"
#include "sched/config/credential.h"
#include "sched/config/isolation.h"

#define DEFAULT_QUOTA_BYTES (INT64_C(10) << 30)
#define DEFAULT_QUOTA_INODES 2000000
#define STAGE_MIN_BYTES (1 << 20)

/* How a refusal names the setting for a node without FUSE, and the way out that is always open. */
#define BIND_SETTING "\"view\": \"bind\""
#define BIND_OR_FUSE "or use a node with \"view\": \"fuse\""

enum config_event_loop {
	CONFIG_LOOP_AUTO,
	CONFIG_LOOP_IO_URING,
	CONFIG_LOOP_EPOLL,
};

enum limit_means {
	LIMIT_AUTO,
	LIMIT_CGROUP2,
	LIMIT_CGROUP1,
	LIMIT_RLIMIT,
	LIMIT_MEANS_COUNT
};

extern const char *const limit_means_names[LIMIT_MEANS_COUNT];

/* For each job. */
struct job_limits {
	enum limit_means means;
	int64_t memory_bytes, processes;
	int64_t millicpus, cpu_seconds; /* 0: none */
	bool has_own_kernel; /* gVisor: it counts the processes, and the host limits it as a whole */
};

/* A NULL string was not given. */
struct network_config {
	bool allows_public;
	char *upstream_proxy; /* http://[USER:PASSWORD@]HOST[:PORT]. It may hold a secret: never show it. */
	char *no_proxy;       /* joined by commas */
	char *ca_file;        /* absolute; trusted for real servers besides the system's CAs */
};

/* For "workfs serve". */
struct http_config {
	char *listen, *tls_cert, *tls_key; /* or NULL */
	char **origins;
	int64_t max_body_bytes, max_upload_bytes /* 0: none */, max_header_bytes, max_url_bytes;
	int64_t max_connections, idle_ms, client_timeout_ms, min_bytes_per_second;
};

/* "kubernetes" in docs/reference/configuration.md. */
struct kubernetes_config {
	char *claim;       /* or NULL */
	char *account_dir; /* NULL: where a pod has it */
	int64_t max_bytes; /* 0: the claim is never grown */
	int64_t grow_at_percent, check_interval_ms;
	bool recovers;
};

/* Lists end with NULL and are never NULL themselves. */
struct config {
	json_t *source; /* the file, which may hold a secret */
	enum config_event_loop event_loop;
	bool is_exclusive;       /* sharing: every writer goes through workfs and takes the lease */
	char *node;              /* NULL: the daemon makes up a name */
	char *advertise_address; /* or NULL */
	bool binds;              /* view: jobs get bind mounts, not FUSE */
	bool keeps_history;
	bool view_polling;   /* a view server may poll for requests */
	bool is_single_node; /* no other node uses the volume, so its locks may be local */
	char *agent, *namespace_name;
	int64_t ttl_days, purge_days;
	int64_t quota_bytes, quota_inodes;        /* for a context that has no limits yet; 0: none */
	struct context_defaults context_defaults; /* the same, with the names and ttl_days */

	bool writes_behind, reads_ahead; /* on network storage */
	char *stage_dir;                 /* absolute; NULL: in the runtime folder */
	int64_t stage_max_bytes, node_stage_max_bytes;

	int64_t default_timeout_ms, max_timeout_ms;
	bool has_default_timeout, has_max_timeout; /* the file gives it */
	int64_t approval_timeout_ms, max_pending_approvals;
	int64_t straggler_grace_ms;
	int64_t max_running_jobs, reserved_job_slots;
	int64_t max_background_ms, max_background_jobs, max_background_jobs_per_context;
	int64_t max_spare_sandboxes, spare_sandbox_ms;
	int64_t max_queued_jobs, max_queued_jobs_per_context;
	int64_t output_limit_bytes; /* stored, for each stream */
	struct job_limits limits;
	struct isolation_config isolation;
	struct http_config http;
	struct network_config network;
	struct kubernetes_config kubernetes;
	struct credentials *credentials; /* or NULL */

	char *audit_log; /* an absolute path, "stdout", or NULL for none */
	bool audit_commands;

	int64_t gc_interval_ms; /* 0: never */
	int64_t receipt_min_ms;
	int64_t receipt_max_days, receipt_max_count, receipt_max_output_bytes; /* per context; 0: no limit */

	int64_t lease_timeout_ms;  /* for the storage to confirm a lease, and for its holder to answer */
	int64_t helper_timeout_ms; /* for workfs-git and workfs-pack to stand still */
	int64_t context_idle_ms;   /* then its view stops and its lease is released */
	int64_t daemon_idle_ms;    /* then a daemon that workfs started exits */

	uid_t job_uid; /* on the host: the daemon's own, unless that is root */
	gid_t job_gid;
	char **sandbox_paths;     /* absolute; shown read-only besides the built-in list */
	char **sandbox_bin;       /* absolute; in PATH after .venv/bin */
	char **sandbox_env;       /* NAME=value */
	unsigned sandbox_require; /* layers, as in sched/config/isolation.h */
};

/* Reads dir/workfs.json. A missing folder or file gives the defaults. */
int config_load(const char *dir, struct config **ret, struct fault *fault);

/* The same for the file's text, as a daemon with this effective uid and gid would read it. */
int config_parse(const char *text, size_t size, uid_t uid, gid_t gid, struct config **ret,
		 struct fault *fault);

void config_free(struct config *config);
DEFINE_AUTO(config, config_free)

/*
 * Readies a config for a daemon that is running with another: gives it the old value of each key that needs a
 * restart, and the secrets that first took from the environment. Returns {"changed": [KEY...],
 * "needs_restart": [KEY...]}, or NULL for want of memory.
 */
json_t *config_succeed(struct config *config, const struct config *running, const struct config *first);
