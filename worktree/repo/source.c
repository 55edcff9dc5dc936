#include "worktree/repo/source.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/io.h"
#include "base/path.h"
#include "worktree/common/refs.h"
#include "worktree/common/url.h"
#include "worktree/repo/folder.h"

#define PROBE "workfs-probe" /* a remote that only the environment has */
#define SYSTEM_AUTHORITIES "/etc/ssl/certs/ca-certificates.crt"
#define AUTHORITIES_SIZE_MAX ((size_t)16 << 20)

/* The shell's own printf, so that the secret is in no argument. */
#define HELPER                                                                                               \
	"!f() { [ \"$1\" != get ] || printf 'username=%s\\npassword=%s\\n' \"$WORKFS_GIT_USER\" "            \
	"\"$WORKFS_GIT_PASSWORD\"; }; f"

static credential_finder *find_credential;

void source_use_finder(credential_finder *finder)
{
	find_credential = finder;
}

const char *source_path(const char *url)
{
	if (text_after(url, "file:///"))
		return url + strlen("file://");
	return url[strcspn(url, ":/")] == ':' ? NULL : url;
}

int source_check(const char *url, struct fault *fault)
{
	if (strlen(url) > SOURCE_MAX || strpbrk(url, "\r\n") || url[0] == '-' ||
	    (source_path(url) == url && url[0] != '/'))
		return fault_say(
			fault, -EINVAL,
			"the source must be a URL or an absolute path, on one line of at most %d bytes",
			SOURCE_MAX);
	if (!source_path(url) && (strpbrk(url, " \t") || text_after(url + strcspn(url, ":/["), "::")))
		return fault_say(fault, -EINVAL, "the URL has white space in it, or needs a remote helper");
	return 0;
}

/* Where the host of a web URL begins, or with a user, that. Otherwise NULL. */
static const char *web_authority(const char *url)
{
	return text_after(url, "https://") ?: text_after(url, "http://");
}

/* The length of SCHEME://AUTHORITY. */
static int origin_size(const char *url)
{
	return (int)(web_authority(url) - url + strcspn(web_authority(url), "/"));
}

/* The "@" that ends the user and password of a web URL, or NULL. */
static const char *user_end(const char *url)
{
	return web_authority(url) ? memrchr(url, '@', origin_size(url)) : NULL;
}

/* Unless it is the last resort, the user's own helpers are neither asked nor told. */
static void give_password(struct variables *variables, const char *url, const char *user,
			  const char *password, bool is_last_resort)
{
	if (!is_last_resort)
		variables_set(variables, "", "credential.%.*s.helper", origin_size(url), url);
	variables_set(variables, HELPER, "credential.%.*s.helper", origin_size(url), url);
	variables_set(variables, user, "credential.%.*s.username", origin_size(url), url);
	variables_put(variables, "WORKFS_GIT_USER=%s", user);
	variables_put(variables, "WORKFS_GIT_PASSWORD=%s", password);
	variables->secret = strdup(*password ? password : user);
	variables->has_failed |= !variables->secret;
}

/* A user without a password may be a token, or the name for which a helper has the password. */
static void give_url_user(const struct source *source, struct variables *variables)
{
	const char *start = web_authority(source->url), *end = user_end(source->url);
	const char *colon = memchr(start, ':', end - start);
	AUTO(free) char *user = url_decode(start, (colon ?: end) - start);
	AUTO(free) char *password = colon ? url_decode(colon + 1, end - colon - 1) : strdup("");

	if (user && password)
		give_password(variables, source->address, user, password, !colon);
	else
		variables->has_failed = true;
}

/* Returns 1 if one of workfs.json covers the requests, or 0. A header goes only beneath url and suffix. */
static int give_credential(const struct source *source, struct variables *variables, const char *url,
			   const char *suffix, const char *const *requests, struct fault *fault)
{
	const char *end = user_end(source->url), *start = web_authority(source->url);
	AUTO(json_decref) json_t *found = NULL;
	AUTO(free) char *secret = NULL, *header = NULL;

	if (web_authority(url) && !(end && memchr(start, ':', end - start)) &&
	    find_credential(json_object_get(source->runner->call->request, "credentials"), url, requests,
			    &found, fault) < 0)
		return fault->code;
	if (!found) {
		if (end)
			give_url_user(source, variables);
		return 0;
	}
	if (jsonx_bytes_get(json_object_get(found, "secret"), &secret) < 0)
		return fault_set(fault, -ENOMEM, "read a credential");
	variables_set(variables, "false", "http.%s.followRedirects", url);
	if (jsonx_bytes_get(json_object_get(found, "header"), &header) < 0) {
		give_password(variables, url, json_string_value(json_object_get(found, "basic_user")), secret,
			      false);
		return 1;
	}
	variables_set(variables, header, "http.%s%s.extraHeader", url, suffix);
	variables->secret = TAKE(secret);
	return 1;
}

/* The first line that a command prints, malloc'd. NULL if it fails, as git config does for an unset name. */
#define ASK_GIT(source, variables, fault, ...) ask(source, variables, WORDS(__VA_ARGS__), fault)
static char *ask(const struct source *source, const struct variables *variables, const char *const *words,
		 size_t count, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer output = { 0 };
	struct command command = { .git_dir = source->git_dir,
				   .variables = variables,
				   .reads_user_config = true,
				   .output = &output };
	char *line;

	if (runner_run(source->runner, &command, words, count, fault) < 0)
		return NULL;
	line = strndup(buffer_front(&output), strcspn(buffer_front(&output), "\n"));
	if (!line)
		fault_set(fault, -ENOMEM, "read git's answer");
	return line;
}

static int append_file(int to_fd, const char *path)
{
	AUTO(close) int fd = errno_result(open(path, O_RDONLY | O_CLOEXEC));
	AUTO(free) char *text = NULL;
	size_t size = 0;
	int r = fd < 0 ? fd : io_read_all(fd, AUTHORITIES_SIZE_MAX, &text, &size);

	if (r >= 0)
		r = io_write_all(to_fd, text, size);
	return r < 0 ? r : io_write_all(to_fd, "\n", 1);
}

/* Git takes one file of CAs, so network.ca_file is joined to the one that it would use. */
static int trust_authorities(const struct source *source, struct variables *variables, struct fault *fault)
{
	AUTO(free) char *extra = NULL, *usual = NULL;
	AUTO(close) int fd = -1;
	char path[PATH_MAX];
	int r;

	if (jsonx_bytes_get(json_object_get(source->runner->call->request, "ca_file"), &extra) < 0)
		return 0;
	usual = ASK_GIT(source, NULL, fault, "config", "--path", "--get-urlmatch", "http.sslCAInfo",
			source->address);
	fd = errno_result(open(runner_name(source->runner, path), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
	r = fd < 0 ? fd : append_file(fd, extra);
	if (r < 0)
		return fault_set(fault, r, "read network.ca_file");
	/* Without it, a server that needs it is refused. */
	append_file(fd, getenv("GIT_SSL_CAINFO") ?: usual ?: SYSTEM_AUTHORITIES);
	variables_put(variables, "GIT_SSL_CAINFO=%s", path);
	return 0;
}

/* All but the credentials. */
static int prepare(const struct source *source, struct variables *variables, struct fault *fault)
{
	AUTO(free) char *ssh = NULL;

	variables_put(variables, "GIT_ALLOW_PROTOCOL=%s", source->folder ? "file" : "https:http:ssh:git");
	variables_set(variables, source->configured ?: source->address, "url.%s.insteadOf", source->address);
	if (source->folder) {
		variables_put(variables, "WORKFS_STAND_IN=%s", source->address);
		variables_set(variables, STAND_IN_SERVER, "remote.%s.uploadpack", source->remote);
		return 0;
	}
	/* A master connection would need a socket where we can't write. */
	bool may_use_ssh = !web_authority(source->url) && !getenv("GIT_SSH");

	if (may_use_ssh)
		ssh = ASK_GIT(source, NULL, fault, "config", "core.sshCommand");
	if (may_use_ssh && !ssh)
		variables_set(variables, "ssh -o BatchMode=yes -o ControlMaster=no", "core.sshCommand");
	return trust_authorities(source, variables, fault);
}

static int open_url(struct source *source, struct fault *fault)
{
	static const char *const requests[] = { "GET /info/refs?service=git-upload-pack",
						"POST /git-upload-pack", NULL };
	const char *url = source->url, *end = user_end(url);

	/* Git would pass a password on in the arguments of its own helpers. */
	if (asprintf(&source->address, "%.*s%s", end ? (int)(web_authority(url) - url) : 0, url,
		     end ? end + 1 : url) < 0) {
		source->address = NULL;
		return fault_set(fault, -ENOMEM, "read the URL");
	}
	if (prepare(source, &source->variables, fault) < 0 ||
	    give_credential(source, &source->variables, source->address, "", requests, fault) < 0)
		return fault->code;
	return 0;
}

int source_open(struct source *source, const char *url, const char *configured, struct fault *fault)
{
	AUTO(variables_clear) struct variables probe = { 0 };
	const char *path;

	if (source_check(url, fault) < 0)
		return fault->code;
	variables_set(&probe, url, "remote." PROBE ".url");
	source->url =
		url[0] == '/' ? strdup(url) : ASK_GIT(source, &probe, fault, "ls-remote", "--get-url", PROBE);
	if (!source->url && url[0] != '/')
		return fault->code;
	if (!source->url || (configured && !(source->configured = strdup(configured))))
		return fault_set(fault, -ENOMEM, "read the URL");
	if (source_check(source->url, fault) < 0)
		return fault->code;
	path = source_path(source->url);
	if (!path)
		return open_url(source, fault);
	source->folder = path == source->url ? strdup(path) : url_decode(path, strlen(path));
	if (!source->folder)
		return fault_set(fault, -ENOMEM, "read the path");
	return folder_open(source, fault) < 0 ? fault->code : prepare(source, &source->variables, fault);
}

void auto_source_close(struct source *source)
{
	auto_variables_clear(&source->variables);
	git_repository_free(source->repository);
	free(source->url);
	free(source->address);
	free(source->configured);
	free(source->folder);
	free(source->work_tree);
}

struct command source_command(const struct source *source)
{
	return (struct command){ .git_dir = source->git_dir,
				 .variables = &source->variables,
				 .reads_user_config = true };
}

int source_fetch(const struct source *source, const struct buffer *lines, const char *option,
		 const char *other_option, struct fault *fault)
{
	struct command command = source_command(source);

	command.input = lines;
	return RUN_GIT(source->runner, &command, fault, "fetch", "--progress", "--refmap=", "--no-prune",
		       "--no-write-fetch-head", "--no-recurse-submodules", "--update-shallow", "--stdin",
		       option, other_option, "--", source->remote);
}

/* Where git-lfs would go, which a committed .lfsconfig may decide. "" if ssh leads the way. */
static int find_lfs_url(const struct source *source, char url[SOURCE_MAX], struct fault *fault)
{
	AUTO(buffer_clear) struct buffer output = { 0 };
	struct command command = source_command(source);
	char label[NAME_MAX + 16];
	const char *start;
	size_t size;

	command.output = &output;
	if (RUN_GIT(source->runner, &command, fault, "lfs", "env") < 0)
		return fault->code;
	snprintf(label, sizeof(label), "\nEndpoint (%s)=", source->remote);
	start = strstr(buffer_front(&output), label) ?: strstr(buffer_front(&output), "\nEndpoint=");
	start = start ? strchr(start, '=') + 1 : "";
	size = text_after(strchrnul(start, '\n'), "\n  SSH=") ? 0 : strcspn(start, " \n");
	snprintf(url, SOURCE_MAX, "%.*s", (int)size, start);
	return 0;
}

int source_fetch_lfs(const struct source *source, const char *tree, struct fault *fault)
{
	static const char *const requests[] = { "POST /objects/batch", NULL };
	AUTO(variables_clear) struct variables variables = { 0 };
	struct command command = source_command(source);
	char url[SOURCE_MAX];
	int r;

	if (find_lfs_url(source, url, fault) < 0 || prepare(source, &variables, fault) < 0)
		return fault->code;
	/* A download may be redirected to another host, and git-lfs would take most headers along. */
	r = give_credential(source, &variables, url, "/objects/batch", requests, fault);
	if (r < 0)
		return r;
	if (r > 0)
		variables_set(&variables, url, "lfs.url");
	variables_set(&variables, "false", "lfs.fetchrecentalways");
	command.variables = &variables;
	return RUN_GIT(source->runner, &command, fault, "lfs", "fetch", "--", source->remote, tree);
}
