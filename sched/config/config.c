#include "sched/config/config.h"

#include <stdio.h>
#include <string.h>

#include "base/size.h"
#include "sched/config/sections.h"
#include "sched/config/text.h"

#define CONFIG_FILE "workfs.json"
#define DEFAULT_JOB_ID 65533
#define DEFAULT_TIMEOUT_MS 300000
#define YEAR_MS (365LL * 24 * 3600 * 1000)
#define LIST_LENGTH_MAX 256
#define VALUE_SIZE_MAX 32768
#define MEMORY_MIN_BYTES (16 << 20)

const char *const limit_means_names[LIMIT_MEANS_COUNT] = { "auto", "cgroup2", "cgroup1", "rlimit" };
const char *const isolation_names[ISOLATION_COUNT] = { "namespaces", "container", "gvisor" };
static const char *const event_loop_names[] = { "auto", "io_uring", "epoll" };
static const char *const sharing_names[] = { "shared", "exclusive" };
static const char *const view_names[] = { "fuse", "bind" };

/* For the checks that concern several keys. An offset of 0 stands for a key that is not there. */
struct config_state {
	uid_t uid;
	size_t default_timeout_at, max_timeout_at;
	size_t quota_at; /* the first that sets a limit */
};

static int read_timeout(const struct reader *reader)
{
	struct config_state *state = reader->state;

	if (reader->key->field == offsetof(struct config, default_timeout_ms))
		state->default_timeout_at = reader->offset;
	else
		state->max_timeout_at = reader->offset;
	return read_seconds(reader);
}

static int read_quota(const struct reader *reader)
{
	struct config_state *state = reader->state;
	bool is_size = reader->key->field == offsetof(struct config, quota_bytes);

	if ((is_size ? read_size : read_count)(reader) < 0)
		return reader->fault->code;
	if (!state->quota_at && *(int64_t *)reader->target != 0)
		state->quota_at = reader->offset;
	return 0;
}

static int read_identity(const struct reader *reader)
{
	const struct config_state *state = reader->state;
	id_t *field = reader->target;
	struct reader count = *reader;
	int64_t value = 0;

	count.target = &value;
	if (read_count(&count) < 0)
		return reader->fault->code;
	if (state->uid != 0 && value != *field) {
		REFUSE(reader, "\"%s\" must be %u, the daemon's own, unless the daemon runs as root",
		       reader->name, *field);
		return fault_remedy(reader->fault, "remove the key");
	}
	*field = (id_t)value;
	return 0;
}

static int read_log(const struct reader *reader)
{
	const char *text = json_string_value(reader->value) ?: "";

	if (text[0] != '/' && strcasecmp(text, "stdout") != 0)
		return REFUSE(reader, "\"%s\" must be an absolute path or \"stdout\"", reader->name);
	return read_string(reader);
}

static int read_absolute(const struct reader *reader)
{
	const char *text = json_string_value(reader->value) ?: "";

	if (text[0] != '/')
		return REFUSE(reader, "\"%s\" must be an absolute path, or null", reader->name);
	return read_string(reader);
}

static int read_folder(const struct reader *reader)
{
	const char *text = reader_text(reader, PATH_SIZE_MAX);
	char path[PATH_SIZE_MAX + 1];

	if (text[0] != '/' || !text_normalize_path(text, path) || !path[0])
		return REFUSE(reader, "\"%s\" must be an absolute path beneath /, without \"..\", or null",
			      reader->name);
	return reader_keep(reader, path);
}

/* Appends text, or name=text. Every list has room for LIST_LENGTH_MAX. */
static int append_item(const struct reader *reader, const char *name, const char *text)
{
	char **list = *(char ***)reader->target;
	size_t length = 0;
	char *copy;

	while (list[length])
		length++;
	if (length == LIST_LENGTH_MAX)
		return REFUSE(reader, "\"%s\" has more than %d entries", reader->key->name, LIST_LENGTH_MAX);
	if (asprintf(&copy, "%s%s%s", name ? name : "", name ? "=" : "", text) < 0)
		return reader_check_memory(reader, false);
	list[length] = copy;
	return 0;
}

static int read_path(const struct reader *reader)
{
	const char *text = reader_text(reader, PATH_SIZE_MAX);
	char path[PATH_SIZE_MAX + 1];

	if (!text[0])
		return REFUSE(reader, "\"%s\" must hold strings of 1 to %d bytes with no control character",
			      reader->name, PATH_SIZE_MAX);
	if (text[0] != '/' || !text_normalize_path(text, path) || !path[0])
		return REFUSE(reader,
			      "\"%s\" must hold absolute paths beneath /, without \"..\", not \"%.200s\"",
			      reader->name, text);
	if (reader->key->field == offsetof(struct config, sandbox_bin) && strchr(path, ':'))
		return REFUSE(reader, "\"%s\" goes into PATH, which can't hold the \":\" of \"%.200s\"",
			      reader->name, text);
	return append_item(reader, NULL, path);
}

/* As browsers send it: a scheme, a host and perhaps a port. */
static int read_origin(const struct reader *reader)
{
	const char *text = reader_text(reader, SIZE_MAX), *host = strstr(text, "://");

	if (!host || host == text || !host[3] || strpbrk(host + 3, "/*?#@ "))
		return REFUSE(reader, "an origin is written \"https://host\", with no path or \"*\"");
	return append_item(reader, NULL, text);
}

static int read_variable(const struct reader *reader)
{
	const char *text = json_string_value(reader->value);

	if (!text_is_variable_name(reader->name))
		return REFUSE(reader, "\"%.200s\" is not a name for a variable", reader->name);
	if (!text || strlen(text) > VALUE_SIZE_MAX)
		return REFUSE(reader, "\"%s\" must be a string of at most %d bytes", reader->name,
			      VALUE_SIZE_MAX);
	return append_item(reader, reader->name, text);
}

/* No key is a comment here: _JAVA_OPTIONS is a real variable. */
static int read_env(const struct reader *reader)
{
	if (!json_is_object(reader->value))
		return REFUSE(reader, "\"%s\" must be an object, such as {\"NAME\": \"value\"}",
			      reader->name);
	return reader_each(reader, read_variable);
}

static int read_layer(const struct reader *reader)
{
	for (enum layer layer = 0; layer < LAYER_COUNT; layer++) {
		if (!strcasecmp(reader_text(reader, SIZE_MAX), layer_name(layer))) {
			*(unsigned *)reader->target |= 1U << layer;
			return 0;
		}
	}
	return REFUSE(reader, "\"%s\" may hold only \"namespaces\", \"landlock\" and \"seccomp\"",
		      reader->name);
}

static int read_cpus(const struct reader *reader)
{
	const struct key *key = reader->key;
	double milli = json_number_value(reader->value) * 1000;

	if (!json_is_number(reader->value) || (milli != 0 && milli < (double)key->min) ||
	    milli > (double)key->max)
		return REFUSE(reader, "\"%s\" must be a number from %g to %g, or 0 for no limit", key->name,
			      (double)key->min / 1000, (double)key->max / 1000);
	*(int64_t *)reader->target = ((int64_t)(milli * 2) + 1) / 2;
	return 0;
}

static int read_claim(const struct reader *reader)
{
	if (!text_is_object_name(json_string_value(reader->value) ?: ""))
		return REFUSE(reader, "\"%s\" must name a PersistentVolumeClaim: a-z, 0-9, \"-\" and \".\"",
			      reader->name);
	return read_string(reader);
}

static int read_growth_limit(const struct reader *reader)
{
	return read_size(reader) < 0 ? fault_remedy(reader->fault, "here, 0 or null turns growth off") : 0;
}

#define FIELD(member) AT(config, member)
#define NAME(member) FIELD(member), .max = NAME_SIZE_MAX, OR_NULL

static const struct key sandbox_keys[] = {
	{ "paths", read_array, FIELD(sandbox_paths), ITEMS(read_path, "absolute paths", 0) },
	{ "bin", read_array, FIELD(sandbox_bin), ITEMS(read_path, "absolute paths", 0) },
	{ "env", read_env, FIELD(sandbox_env) },
	{ "require", read_array, FIELD(sandbox_require),
	  ITEMS(read_layer, "layers, such as [\"seccomp\"]", 0) },
	{ 0 },
};

static const struct key limit_keys[] = {
	{ "means", read_enum, FIELD(limits.means), CHOICES(limit_means_names) },
	{ "memory_bytes", read_size, FIELD(limits.memory_bytes), RANGE(MEMORY_MIN_BYTES, SIZE_MAX_BYTES) },
	{ "processes", read_count, FIELD(limits.processes), RANGE(1, 4000000) },
	{ "cpus", read_cpus, FIELD(limits.millicpus), RANGE(10, 4096000) },
	{ "cpu_seconds", read_count, FIELD(limits.cpu_seconds), RANGE(0, YEAR_MS / 1000) },
	{ 0 },
};

static const struct key http_keys[] = {
	{ "listen", read_string, NAME(http.listen) },
	{ "tls_cert", read_string, NAME(http.tls_cert) },
	{ "tls_key", read_string, NAME(http.tls_key) },
	{ "origins", read_array, FIELD(http.origins), ITEMS(read_origin, "origins", 0) },
	{ "max_body_bytes", read_size, FIELD(http.max_body_bytes), RANGE(1024, 1 << 30) },
	{ "max_upload_bytes", read_size, FIELD(http.max_upload_bytes), RANGE(0, SIZE_MAX_BYTES) },
	{ "max_header_bytes", read_size, FIELD(http.max_header_bytes), RANGE(1024, 1 << 20) },
	{ "max_url_bytes", read_size, FIELD(http.max_url_bytes), RANGE(256, 1 << 20) },
	{ "max_connections", read_count, FIELD(http.max_connections), RANGE(1, 1000000) },
	{ "idle_seconds", read_seconds, FIELD(http.idle_ms), RANGE(100, YEAR_MS) },
	{ "client_timeout_seconds", read_seconds, FIELD(http.client_timeout_ms), RANGE(100, 3600000) },
	{ "min_bytes_per_second", read_size, FIELD(http.min_bytes_per_second), RANGE(0, 1 << 30) },
	{ 0 },
};

static const struct key kubernetes_keys[] = {
	{ "claim", read_claim, NAME(kubernetes.claim) },
	{ "max_size", read_growth_limit, FIELD(kubernetes.max_bytes), RANGE(0, SIZE_MAX_BYTES), OR_NULL },
	{ "grow_at_percent", read_count, FIELD(kubernetes.grow_at_percent), RANGE(1, 99) },
	{ "check_interval_seconds", read_seconds, FIELD(kubernetes.check_interval_ms), RANGE(10, 86400000) },
	{ "recover", read_flag, FIELD(kubernetes.recovers) },
	{ "service_account_dir", read_absolute, NAME(kubernetes.account_dir) },
	{ 0 },
};

static const struct key top_keys[] = {
	{ "sharing", read_either, FIELD(is_exclusive), CHOICES(sharing_names) },
	{ "event_loop", read_enum, FIELD(event_loop), CHOICES(event_loop_names) },
	{ "view", read_either, FIELD(binds), CHOICES(view_names) },
	{ "view_polling", read_flag, FIELD(view_polling) },
	{ "history", read_flag, FIELD(keeps_history) },
	{ "write_behind", read_flag, FIELD(writes_behind) },
	{ "read_ahead", read_flag, FIELD(reads_ahead) },
	{ "stage_dir", read_folder, FIELD(stage_dir), OR_NULL },
	{ "stage_max_bytes", read_size, FIELD(stage_max_bytes), RANGE(STAGE_MIN_BYTES, SIZE_MAX_BYTES) },
	{ "node_stage_max_bytes", read_size, FIELD(node_stage_max_bytes),
	  RANGE(STAGE_MIN_BYTES, SIZE_MAX_BYTES) },
	{ "single_node", read_flag, FIELD(is_single_node) },
	{ "node", read_string, NAME(node) },
	{ "advertise_address", read_string, NAME(advertise_address) },
	{ "agent", read_string, NAME(agent) },
	{ "namespace", read_string, NAME(namespace_name) },
	{ "ttl_days", read_count, FIELD(ttl_days), RANGE(0, 36500) },
	{ "purge_days", read_count, FIELD(purge_days), RANGE(0, 36500) },
	{ "quota_bytes", read_quota, FIELD(quota_bytes), RANGE(0, SIZE_MAX_BYTES) },
	{ "quota_inodes", read_quota, FIELD(quota_inodes), RANGE(0, SIZE_MAX_BYTES) },
	{ "default_timeout_seconds", read_timeout, FIELD(default_timeout_ms), RANGE(1, YEAR_MS) },
	{ "max_timeout_seconds", read_timeout, FIELD(max_timeout_ms), RANGE(1, YEAR_MS) },
	{ "straggler_grace_seconds", read_seconds, FIELD(straggler_grace_ms), RANGE(0, 3600000) },
	{ "max_running_jobs", read_count, FIELD(max_running_jobs), RANGE(1, 65536) },
	{ "reserved_job_slots", read_count, FIELD(reserved_job_slots), RANGE(0, 65536), OR_NULL },
	{ "max_background_seconds", read_seconds, FIELD(max_background_ms), RANGE(1, YEAR_MS) },
	{ "max_background_jobs", read_count, FIELD(max_background_jobs), RANGE(0, 65536) },
	{ "max_background_jobs_per_context", read_count, FIELD(max_background_jobs_per_context),
	  RANGE(0, 65536) },
	{ "max_spare_sandboxes", read_count, FIELD(max_spare_sandboxes), RANGE(0, 64) },
	{ "spare_sandbox_seconds", read_seconds, FIELD(spare_sandbox_ms), RANGE(1, 3600000) },
	{ "max_queued_jobs", read_count, FIELD(max_queued_jobs), RANGE(1, 1000000) },
	{ "max_queued_jobs_per_context", read_count, FIELD(max_queued_jobs_per_context), RANGE(1, 1000000) },
	{ "approval_timeout_seconds", read_seconds, FIELD(approval_timeout_ms), RANGE(1, YEAR_MS) },
	{ "max_pending_approvals", read_count, FIELD(max_pending_approvals), RANGE(1, 1000) },
	{ "output_limit_bytes", read_count, FIELD(output_limit_bytes), RANGE(0, 64 << 20) },
	{ "gc_interval_seconds", read_seconds, FIELD(gc_interval_ms), RANGE(0, YEAR_MS) },
	{ "receipt_min_seconds", read_seconds, FIELD(receipt_min_ms), RANGE(1000, YEAR_MS) },
	{ "receipt_max_days", read_count, FIELD(receipt_max_days), RANGE(0, 36500) },
	{ "receipt_max_count", read_count, FIELD(receipt_max_count), RANGE(0, 1000000000) },
	{ "receipt_max_output_bytes", read_size, FIELD(receipt_max_output_bytes), RANGE(0, SIZE_MAX_BYTES) },
	{ "lease_timeout_seconds", read_seconds, FIELD(lease_timeout_ms), RANGE(100, 3600000) },
	{ "helper_timeout_seconds", read_seconds, FIELD(helper_timeout_ms), RANGE(100, YEAR_MS) },
	{ "context_idle_seconds", read_seconds, FIELD(context_idle_ms), RANGE(0, YEAR_MS) },
	{ "daemon_idle_seconds", read_seconds, FIELD(daemon_idle_ms), RANGE(1, YEAR_MS) },
	{ "job_uid", read_identity, FIELD(job_uid), RANGE(1, UINT32_MAX - 1) },
	{ "job_gid", read_identity, FIELD(job_gid), RANGE(1, UINT32_MAX - 1) },
	{ "audit_log", read_log, NAME(audit_log) },
	{ "audit_commands", read_flag, FIELD(audit_commands) },
	{ "limits", read_object, .keys = limit_keys },
	{ "http", read_object, .keys = http_keys },
	{ "network", read_object, FIELD(network), .keys = network_keys },
	{ "kubernetes", read_object, .keys = kubernetes_keys },
	{ "credentials", read_credentials, FIELD(credentials) },
	{ "sandbox", read_object, .keys = sandbox_keys },
	{ "isolation", read_enum, FIELD(isolation.mode), CHOICES(isolation_names) },
	{ "oci_runtime", read_absolute, FIELD(isolation.runtime), .max = PATH_SIZE_MAX, OR_NULL },
	{ 0 },
};

static const struct config defaults = {
	.view_polling = true,
	.keeps_history = true,
	.writes_behind = true,
	.reads_ahead = true,
	.stage_max_bytes = 256 << 20,
	.node_stage_max_bytes = 1 << 30,
	.ttl_days = 7,
	.quota_bytes = DEFAULT_QUOTA_BYTES,
	.quota_inodes = DEFAULT_QUOTA_INODES,
	.default_timeout_ms = DEFAULT_TIMEOUT_MS,
	.max_timeout_ms = DEFAULT_TIMEOUT_MS,
	.straggler_grace_ms = 250,
	.max_running_jobs = 64,
	.reserved_job_slots = -1,
	.max_background_ms = INT64_C(8) * 3600 * 1000,
	.max_background_jobs = 256,
	.max_background_jobs_per_context = 16,
	.max_spare_sandboxes = 64,
	.spare_sandbox_ms = 30000,
	.max_queued_jobs = 1024,
	.max_queued_jobs_per_context = 128,
	.approval_timeout_ms = 86400000,
	.max_pending_approvals = 64,
	.output_limit_bytes = 1 << 20,
	.limits = { .memory_bytes = INT64_C(4) << 30, .processes = 2048 },
	.http = { .max_body_bytes = 8 << 20,
		  .max_upload_bytes = INT64_C(64) << 30,
		  .max_header_bytes = 32 << 10,
		  .max_url_bytes = 16 << 10,
		  .max_connections = 1024,
		  .idle_ms = 75000,
		  .client_timeout_ms = 30000,
		  .min_bytes_per_second = 1024 },
	.kubernetes = { .grow_at_percent = 80, .check_interval_ms = 60000, .recovers = true },
	.gc_interval_ms = 3600000,
	.receipt_min_ms = 86400000,
	.receipt_max_days = 30,
	.receipt_max_count = 100000,
	.receipt_max_output_bytes = 256 << 20,
	.lease_timeout_ms = 30000,
	.helper_timeout_ms = 120000,
	.context_idle_ms = 60000,
	.daemon_idle_ms = 600000,
};

static struct config *config_new(uid_t uid, gid_t gid)
{
	AUTO(config_free) struct config *config = malloc(sizeof(*config));

	if (!config)
		return NULL;
	*config = defaults;
	config->job_uid = uid == 0 ? DEFAULT_JOB_ID : uid;
	config->job_gid = uid == 0 ? DEFAULT_JOB_ID : gid;
	config->http.origins = calloc(LIST_LENGTH_MAX + 1, sizeof(char *));
	config->sandbox_paths = calloc(LIST_LENGTH_MAX + 1, sizeof(char *));
	config->sandbox_bin = calloc(LIST_LENGTH_MAX + 1, sizeof(char *));
	config->sandbox_env = calloc(LIST_LENGTH_MAX + 1, sizeof(char *));
	return config->sandbox_paths && config->sandbox_bin && config->sandbox_env && config->http.origins
		       ? TAKE(config)
		       : NULL;
}

static int config_read(const struct jsonfile *file, uid_t uid, gid_t gid, struct config **ret,
		       struct fault *fault)
{
	AUTO(config_free) struct config *config = config_new(uid, gid);
	struct config_state state = { .uid = uid };

	if (!config)
		return fault_set(fault, -ENOMEM, "read \"%s\"", file->name);
	if (reader_read_file(file, top_keys, config, &state, fault) < 0)
		return fault->code;
	if (config->binds && state.quota_at) {
		jsonfile_refuse(file, state.quota_at, fault, BIND_SETTING " can't enforce a quota");
		return fault_remedy(fault, "remove the key and limit the volume itself, " BIND_OR_FUSE);
	}
	if (config->reserved_job_slots < 0)
		config->reserved_job_slots = (config->max_running_jobs + 3) / 4;
	config->source = json_loadb(file->text + file->root, file->size - file->root,
				    JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
	config->context_defaults = (struct context_defaults){
		.agent = config->agent,
		.namespace_name = config->namespace_name,
		.ttl_days = config->ttl_days,
		.quota_bytes = config->quota_bytes,
		.quota_inodes = config->quota_inodes,
	};
	config->has_default_timeout = state.default_timeout_at != 0;
	config->has_max_timeout = state.max_timeout_at != 0;
	if (config->default_timeout_ms > config->max_timeout_ms) {
		if (state.default_timeout_at)
			return jsonfile_refuse(file, state.default_timeout_at, fault,
					       "\"default_timeout_seconds\" is above "
					       "\"max_timeout_seconds\", which is %.11g",
					       (double)config->max_timeout_ms / 1000);
		config->default_timeout_ms = config->max_timeout_ms;
	}
	*ret = TAKE(config);
	return 0;
}

int config_parse(const char *text, size_t size, uid_t uid, gid_t gid, struct config **ret,
		 struct fault *fault)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;

	if (jsonfile_parse(CONFIG_FILE, text, size, &file, fault) < 0)
		return fault->code;
	return config_read(file, uid, gid, ret, fault);
}

int config_load(const char *dir, struct config **ret, struct fault *fault)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	int r = dir ? jsonfile_load(dir, CONFIG_FILE, &file, fault) : 0;

	if (r == -ENOTDIR)
		return fault_remedy(fault, "--config takes the folder that holds " CONFIG_FILE);
	if (r < 0)
		return r;
	if (!file)
		return config_parse("{}", 2, geteuid(), getegid(), ret, fault);
	return config_read(file, geteuid(), getegid(), ret, fault);
}

void config_free(struct config *config)
{
	if (!config)
		return;
	json_decref(config->source);
	free(config->node);
	free(config->advertise_address);
	free(config->stage_dir);
	free(config->agent);
	free(config->audit_log);
	free(config->namespace_name);
	free(config->isolation.runtime);
	free(config->http.listen);
	free(config->http.tls_cert);
	free(config->http.tls_key);
	free(config->kubernetes.claim);
	free(config->kubernetes.account_dir);
	free(config->network.upstream_proxy);
	free(config->network.no_proxy);
	free(config->network.ca_file);
	credentials_free(config->credentials);
	string_list_free(config->http.origins);
	string_list_free(config->sandbox_paths);
	string_list_free(config->sandbox_bin);
	string_list_free(config->sandbox_env);
	free(config);
}
