#include "sched/config/config.h"

#include <stdio.h>
#include <string.h>

#include "base/jsonfile.h"
#include "base/size.h"
#include "sched/config/config-reader.h"
#include "sched/config/config-text.h"
#include "sched/config/layer-names.h"

#define CONFIG_FILE "workfs.json"
#define DEFAULT_JOB_ID 65533
#define DEFAULT_TIMEOUT_MS 300000
#define YEAR_MS (365LL * 24 * 3600 * 1000)
#define LIST_LENGTH_MAX 256
#define VALUE_SIZE_MAX 32768
#define MEMORY_MIN_BYTES (16 << 20)

const char *const limit_means_names[LIMIT_MEANS_COUNT] = { "auto", "cgroup2", "cgroup1", "rlimit" };

static bool is_word(const struct jsonfile_member *member, const char *word)
{
	return json_is_string(member->value) && !strcmp(json_string_value(member->value), word);
}

static int read_identity(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	id_t *field = field_of(reader, key);
	int64_t value = 0;

	if (get_count(reader, key, member, &value) < 0)
		return reader->fault->code;
	if (reader->uid != 0 && value != *field) {
		REFUSE(reader, member, "\"%s\" must be %u, the daemon's own, unless the daemon runs as root",
		       key->name, *field);
		return fault_remedy(reader->fault, "remove the key");
	}
	*field = (id_t)value;
	return 0;
}

static int read_log(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	const char *text = json_string_value(member->value) ?: "";

	if (!json_is_null(member->value) && text[0] != '/' && strcasecmp(text, "stdout") != 0)
		return REFUSE(reader, member, "\"%s\" must be an absolute path or \"stdout\"", key->name);
	return read_name(reader, key, member);
}

static int read_event_loop(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	if (is_word(member, "auto"))
		reader->config->event_loop = CONFIG_LOOP_AUTO;
	else if (is_word(member, "io_uring"))
		reader->config->event_loop = CONFIG_LOOP_IO_URING;
	else if (is_word(member, "epoll"))
		reader->config->event_loop = CONFIG_LOOP_EPOLL;
	else
		return REFUSE(reader, member, "\"%s\" must be \"auto\", \"io_uring\" or \"epoll\"",
			      key->name);
	return 0;
}

static int read_sharing(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	reader->config->is_exclusive = is_word(member, "exclusive");
	if (reader->config->is_exclusive || is_word(member, "shared"))
		return 0;
	return REFUSE(reader, member, "\"%s\" must be \"shared\" or \"exclusive\"", key->name);
}

/* Appends text, or name=text. Every list has room for LIST_LENGTH_MAX. */
static int append_item(struct reader *reader, const struct key *key, const struct jsonfile_member *item,
		       const char *name, const char *text)
{
	char **list = *(char ***)field_of(reader, key);
	size_t length = 0;
	char *copy;

	while (list[length])
		length++;
	if (length == LIST_LENGTH_MAX)
		return REFUSE(reader, item, "\"%s\" has more than %d entries", key->name, LIST_LENGTH_MAX);
	if (asprintf(&copy, "%s%s%s", name ? name : "", name ? "=" : "", text) < 0)
		return out_of_memory(reader);
	list[length] = copy;
	return 0;
}

static int read_path(struct reader *reader, const struct key *key, const struct jsonfile_member *item)
{
	const char *text = json_string_value(item->value);
	char path[PATH_SIZE_MAX + 1];

	if (!text || strlen(text) > PATH_SIZE_MAX || text_has_control(text))
		return REFUSE(reader, item,
			      "\"%s\" must hold strings of at most %d bytes with no control character",
			      key->name, PATH_SIZE_MAX);
	if (text[0] != '/' || !text_normalize_path(text, path) || !path[0])
		return REFUSE(reader, item,
			      "\"%s\" must hold absolute paths beneath /, without \"..\", not \"%.200s\"",
			      key->name, text);
	if (key->field == offsetof(struct config, sandbox_bin) && strchr(path, ':'))
		return REFUSE(reader, item, "\"%s\" goes into PATH, which can't hold the \":\" of \"%.200s\"",
			      key->name, text);
	return append_item(reader, key, item, NULL, path);
}

/* As browsers send it: a scheme, a host and perhaps a port. */
static int read_origin(struct reader *reader, const struct key *key, const struct jsonfile_member *item)
{
	const char *text = json_string_value(item->value);
	const char *host = text ? strstr(text, "://") : NULL;

	if (!host || host == text || !host[3] || strpbrk(host + 3, "/*?#@ ") || text_has_control(text))
		return REFUSE(reader, item, "an origin is written \"https://host\", with no path or \"*\"");
	return append_item(reader, key, item, NULL, text);
}

static int read_list(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	bool is_origins = key->field == offsetof(struct config, http.origins);
	AUTO(jsonfile_member_clear) struct jsonfile_member item = jsonfile_enter(member->start);
	int r;

	if (!json_is_array(member->value))
		return REFUSE(reader, member, "\"%s\" must be an array of %s", key->name,
			      is_origins ? "origins" : "absolute paths");
	while ((r = jsonfile_next_element(reader->file, &item)) > 0) {
		if ((is_origins ? read_origin : read_path)(reader, key, &item) < 0)
			return reader->fault->code;
	}
	return r < 0 ? out_of_memory(reader) : 0;
}

/* No key is a comment here: _JAVA_OPTIONS is a real variable. */
static int read_env(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member item = jsonfile_enter(member->start);
	int r;

	if (!json_is_object(member->value))
		return REFUSE(reader, member, "\"%s\" must be an object, such as {\"NAME\": \"value\"}",
			      key->name);
	while ((r = jsonfile_next(reader->file, &item)) > 0) {
		const char *name = json_string_value(item.key), *text = json_string_value(item.value);

		if (!text_is_variable_name(name))
			return REFUSE(reader, &item, "\"%.200s\" is not a name for a variable", name);
		if (!text || strlen(text) > VALUE_SIZE_MAX)
			return REFUSE(reader, &item, "\"%s\" must be a string of at most %d bytes", name,
				      VALUE_SIZE_MAX);
		if (append_item(reader, key, &item, name, text) < 0)
			return reader->fault->code;
	}
	return r < 0 ? out_of_memory(reader) : 0;
}

static int read_layers(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member item = jsonfile_enter(member->start);
	int r;

	if (!json_is_array(member->value))
		return REFUSE(reader, member, "\"%s\" must be an array, such as [\"seccomp\"]", key->name);
	while ((r = jsonfile_next_element(reader->file, &item)) > 0) {
		const char *text = json_string_value(item.value);
		enum layer layer = 0;

		while (layer < LAYER_COUNT && (!text || strcasecmp(text, layer_name(layer)) != 0))
			layer++;
		if (layer == LAYER_COUNT)
			return REFUSE(reader, &item,
				      "\"%s\" may hold only \"namespaces\", \"landlock\" and \"seccomp\"",
				      key->name);
		reader->config->sandbox_require |= 1U << layer;
	}
	return r < 0 ? out_of_memory(reader) : 0;
}

static int read_sandbox(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	static const struct key keys[] = {
		{ "paths", read_list, FIELD(sandbox_paths), 0, 0 },
		{ "bin", read_list, FIELD(sandbox_bin), 0, 0 },
		{ "env", read_env, FIELD(sandbox_env), 0, 0 },
		{ "require", read_layers, 0, 0, 0 },
		{ 0 },
	};

	if (!json_is_object(member->value))
		return REFUSE(reader, member, "\"%s\" must be an object", key->name);
	return read_object(reader, keys, member->start);
}

static int read_means(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	for (int means = 0; means < LIMIT_MEANS_COUNT; means++) {
		reader->config->limits.means = means;
		if (is_word(member, limit_means_names[means]))
			return 0;
	}
	return REFUSE(reader, member, "\"%s\" must be \"auto\", \"cgroup2\", \"cgroup1\" or \"rlimit\"",
		      key->name);
}

static int read_cpus(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	double milli = json_number_value(member->value) * 1000;

	if (!json_is_number(member->value) || (milli != 0 && milli < (double)key->min) ||
	    milli > (double)key->max)
		return REFUSE(reader, member, "\"%s\" must be a number from %g to %g, or 0 for no limit",
			      key->name, (double)key->min / 1000, (double)key->max / 1000);
	reader->config->limits.millicpus = ((int64_t)(milli * 2) + 1) / 2;
	return 0;
}

static int read_limits(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	static const struct key keys[] = {
		{ "means", read_means, 0, 0, 0 },
		{ "memory_bytes", read_size, FIELD(limits.memory_bytes), MEMORY_MIN_BYTES, SIZE_MAX_BYTES },
		{ "processes", read_count, FIELD(limits.processes), 1, 4000000 },
		{ "cpus", read_cpus, 0, 10, 4096000 },
		{ "cpu_seconds", read_count, FIELD(limits.cpu_seconds), 0, YEAR_MS / 1000 },
		{ 0 },
	};

	if (!json_is_object(member->value))
		return REFUSE(reader, member, "\"%s\" must be an object", key->name);
	return read_object(reader, keys, member->start);
}

static int read_http(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	static const struct key keys[] = {
		{ "listen", read_name, FIELD(http.listen), 0, 0 },
		{ "tls_cert", read_name, FIELD(http.tls_cert), 0, 0 },
		{ "tls_key", read_name, FIELD(http.tls_key), 0, 0 },
		{ "origins", read_list, FIELD(http.origins), 0, 0 },
		{ "max_body_bytes", read_size, FIELD(http.max_body_bytes), 1024, 1 << 30 },
		{ "max_upload_bytes", read_size, FIELD(http.max_upload_bytes), 0, SIZE_MAX_BYTES },
		{ "max_header_bytes", read_size, FIELD(http.max_header_bytes), 1024, 1 << 20 },
		{ "max_url_bytes", read_size, FIELD(http.max_url_bytes), 256, 1 << 20 },
		{ "max_connections", read_count, FIELD(http.max_connections), 1, 1000000 },
		{ "idle_seconds", read_seconds, FIELD(http.idle_ms), 100, YEAR_MS },
		{ "client_timeout_seconds", read_seconds, FIELD(http.client_timeout_ms), 100, 3600000 },
		{ "min_bytes_per_second", read_size, FIELD(http.min_bytes_per_second), 0, 1 << 30 },
		{ 0 },
	};

	if (!json_is_object(member->value))
		return REFUSE(reader, member, "\"%s\" must be an object", key->name);
	return read_object(reader, keys, member->start);
}

static int read_network(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	return network_config_read(reader->file, member, field_of(reader, key), reader->fault);
}

static int read_secrets(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	return credentials_read(reader->file, member, field_of(reader, key), reader->fault);
}

static int read_isolation(struct reader *reader, const struct key *key, const struct jsonfile_member *member)
{
	return isolation_config_read(reader->file, member, field_of(reader, key), reader->fault);
}

static const struct key top_keys[] = {
	{ "sharing", read_sharing, 0, 0, 0 },
	{ "event_loop", read_event_loop, 0, 0, 0 },
	{ "view", NULL, 0, 0, 0 }, /* view_config_read comes last */
	{ "view_polling", read_flag, FIELD(view_polling), 0, 0 },
	{ "single_node", read_flag, FIELD(is_single_node), 0, 0 },
	{ "node", read_name, FIELD(node), 0, 0 },
	{ "advertise_address", read_name, FIELD(advertise_address), 0, 0 },
	{ "agent", read_name, FIELD(agent), 0, 0 },
	{ "namespace", read_name, FIELD(namespace_name), 0, 0 },
	{ "ttl_days", read_count, FIELD(ttl_days), 0, 36500 },
	{ "purge_days", read_count, FIELD(purge_days), 0, 36500 },
	{ "quota_bytes", read_size, FIELD(quota_bytes), 0, SIZE_MAX_BYTES },
	{ "quota_inodes", read_count, FIELD(quota_inodes), 0, SIZE_MAX_BYTES },
	{ "default_timeout_seconds", read_seconds, FIELD(default_timeout_ms), 1, YEAR_MS },
	{ "max_timeout_seconds", read_seconds, FIELD(max_timeout_ms), 1, YEAR_MS },
	{ "straggler_grace_seconds", read_seconds, FIELD(straggler_grace_ms), 0, 3600000 },
	{ "max_running_jobs", read_count, FIELD(max_running_jobs), 1, 65536 },
	{ "max_spare_sandboxes", read_count, FIELD(max_spare_sandboxes), 0, 64 },
	{ "spare_sandbox_seconds", read_seconds, FIELD(spare_sandbox_ms), 1, 3600000 },
	{ "max_queued_jobs", read_count, FIELD(max_queued_jobs), 1, 1000000 },
	{ "max_queued_jobs_per_context", read_count, FIELD(max_queued_jobs_per_context), 1, 1000000 },
	{ "approval_timeout_seconds", read_seconds, FIELD(approval_timeout_ms), 1, YEAR_MS },
	{ "max_pending_approvals", read_count, FIELD(max_pending_approvals), 1, 1000 },
	{ "output_limit_bytes", read_count, FIELD(output_limit_bytes), 0, 64 << 20 },
	{ "gc_interval_seconds", read_seconds, FIELD(gc_interval_ms), 0, YEAR_MS },
	{ "receipt_min_seconds", read_seconds, FIELD(receipt_min_ms), 1000, YEAR_MS },
	{ "receipt_max_days", read_count, FIELD(receipt_max_days), 0, 36500 },
	{ "receipt_max_count", read_count, FIELD(receipt_max_count), 0, 1000000000 },
	{ "receipt_max_output_bytes", read_size, FIELD(receipt_max_output_bytes), 0, SIZE_MAX_BYTES },
	{ "lease_timeout_seconds", read_seconds, FIELD(lease_timeout_ms), 100, 3600000 },
	{ "context_idle_seconds", read_seconds, FIELD(context_idle_ms), 0, YEAR_MS },
	{ "daemon_idle_seconds", read_seconds, FIELD(daemon_idle_ms), 1, YEAR_MS },
	{ "job_uid", read_identity, FIELD(job_uid), 1, UINT32_MAX - 1 },
	{ "job_gid", read_identity, FIELD(job_gid), 1, UINT32_MAX - 1 },
	{ "audit_log", read_log, FIELD(audit_log), 0, 0 },
	{ "audit_commands", read_flag, FIELD(audit_commands), 0, 0 },
	{ "limits", read_limits, 0, 0, 0 },
	{ "http", read_http, 0, 0, 0 },
	{ "network", read_network, FIELD(network), 0, 0 },
	{ "kubernetes", read_kubernetes, 0, 0, 0 },
	{ "credentials", read_secrets, FIELD(credentials), 0, 0 },
	{ "sandbox", read_sandbox, 0, 0, 0 },
	{ "isolation", read_isolation, FIELD(isolation), 0, 0 },
	{ "oci_runtime", read_isolation, FIELD(isolation), 0, 0 },
	{ 0 },
};

static struct config *config_new(uid_t uid, gid_t gid)
{
	AUTO(config_free) struct config *config = malloc(sizeof(*config));

	if (!config)
		return NULL;
	*config = (struct config){
		.view_polling = true,
		.ttl_days = 7,
		.quota_bytes = DEFAULT_QUOTA_BYTES,
		.quota_inodes = DEFAULT_QUOTA_INODES,
		.default_timeout_ms = DEFAULT_TIMEOUT_MS,
		.max_timeout_ms = DEFAULT_TIMEOUT_MS,
		.straggler_grace_ms = 250,
		.max_running_jobs = 64,
		.max_spare_sandboxes = 16,
		.spare_sandbox_ms = 30000,
		.max_queued_jobs = 1024,
		.max_queued_jobs_per_context = 128,
		.approval_timeout_ms = 86400000,
		.max_pending_approvals = 64,
		.output_limit_bytes = 1 << 20,
		.limits = { .memory_bytes = INT64_C(4) << 30, .processes = 2048 },
		.http = { .origins = calloc(LIST_LENGTH_MAX + 1, sizeof(char *)),
			  .max_body_bytes = 8 << 20,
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
		.context_idle_ms = 60000,
		.daemon_idle_ms = 600000,
		.job_uid = uid == 0 ? DEFAULT_JOB_ID : uid,
		.job_gid = uid == 0 ? DEFAULT_JOB_ID : gid,
		.sandbox_paths = calloc(LIST_LENGTH_MAX + 1, sizeof(char *)),
		.sandbox_bin = calloc(LIST_LENGTH_MAX + 1, sizeof(char *)),
		.sandbox_env = calloc(LIST_LENGTH_MAX + 1, sizeof(char *)),
	};
	return config->sandbox_paths && config->sandbox_bin && config->sandbox_env && config->http.origins
		       ? TAKE(config)
		       : NULL;
}

static int config_read(const struct jsonfile *file, uid_t uid, gid_t gid, struct config **ret,
		       struct fault *fault)
{
	AUTO(config_free) struct config *config = config_new(uid, gid);
	struct reader reader = { .file = file, .config = config, .uid = uid, .fault = fault };

	if (!config)
		return out_of_memory(&reader);
	if (read_object(&reader, top_keys, file->root) < 0 ||
	    view_config_read(file, &config->binds, fault) < 0)
		return fault->code;
	if (config->default_timeout_ms > config->max_timeout_ms) {
		if (reader.default_timeout_at)
			return jsonfile_refuse(file, reader.default_timeout_at, fault,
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

static void list_free(char **list)
{
	for (char **item = list; item && *item; item++)
		free(*item);
	free(list);
}

void config_free(struct config *config)
{
	if (!config)
		return;
	free(config->node);
	free(config->advertise_address);
	free(config->agent);
	free(config->audit_log);
	free(config->namespace_name);
	free(config->isolation.runtime);
	free(config->http.listen);
	free(config->http.tls_cert);
	free(config->http.tls_key);
	free(config->kubernetes.claim);
	free(config->kubernetes.account_dir);
	network_config_clear(&config->network);
	credentials_free(config->credentials);
	list_free(config->http.origins);
	list_free(config->sandbox_paths);
	list_free(config->sandbox_bin);
	list_free(config->sandbox_env);
	free(config);
}
