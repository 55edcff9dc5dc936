#include "worktree/repo/source.h"

#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "worktree/repo/source-copy.h"

#define REFSPECS_MAX 256
#define FILE_SCHEME "file://"

struct fetch {
	git_repository *repository;
	git_remote *remote; /* as configured */
	git_remote *link;   /* its connection */
	git_config *user_config;
	bool is_new;
	unsigned credentials_tried;
	const git_remote_head **heads;
	size_t head_count;
	git_refspec *specs[REFSPECS_MAX];
	size_t spec_count;
};

static void auto_fetch_clear(struct fetch *fetch)
{
	for (size_t i = 0; i < fetch->spec_count; i++)
		git_refspec_free(fetch->specs[i]);
	git_remote_free(fetch->link);
	git_config_free(fetch->user_config);
}

static int add_spec(struct fetch *fetch, const char *text, struct fault *fault)
{
	int r;

	if (fetch->spec_count == REFSPECS_MAX)
		return fault_say(fault, -E2BIG, "the remote has more than %d refspecs", REFSPECS_MAX);
	r = git_refspec_parse(&fetch->specs[fetch->spec_count], text, true);
	if (r < 0)
		return git_fault(fault, r, "read a refspec");
	fetch->spec_count++;
	return 0;
}

/* A bare clone has none, and those of a mirror would overwrite the contexts' branches. */
static int choose_specs(struct fetch *fetch, struct fault *fault)
{
	char usual[NAME_MAX + 64];

	for (size_t i = 0; i < git_remote_refspec_count(fetch->remote); i++) {
		const git_refspec *spec = git_remote_get_refspec(fetch->remote, i);

		if (git_refspec_direction(spec) == GIT_DIRECTION_FETCH && git_refspec_dst(spec) &&
		    path_beneath(git_refspec_dst(spec), "refs/remotes") &&
		    add_spec(fetch, git_refspec_string(spec), fault) < 0)
			return fault->code;
	}
	snprintf(usual, sizeof(usual), "+refs/heads/*:refs/remotes/%s/*", git_remote_name(fetch->remote));
	return fetch->spec_count > 0 ? 0 : add_spec(fetch, usual, fault);
}

/* Each kind is offered once, or libgit2 would ask for ever. It has tried a URL's password by itself. */
static int give_credential(git_credential **ret, const char *url, const char *user, unsigned allowed,
			   void *data)
{
	struct fetch *fetch = data;
	unsigned kind = allowed & ~fetch->credentials_tried;

	(void)url;
	fetch->credentials_tried |= allowed;
	if (kind & GIT_CREDENTIAL_USERNAME)
		return git_credential_username_new(ret, "git");
	if (kind & GIT_CREDENTIAL_SSH_KEY)
		return git_credential_ssh_key_from_agent(ret, user ?: "git");
	if (kind & GIT_CREDENTIAL_USERPASS_PLAINTEXT && user)
		return git_credential_userpass_plaintext_new(ret, user, "");
	git_error_set_str(GIT_ERROR_NET,
			  "the server wants credentials, and took none from the URL or ssh-agent");
	return GIT_EAUTH;
}

static int show_transfer(const git_indexer_progress *progress, void *data)
{
	(void)data;
	if (progress->received_objects < progress->total_objects || progress->total_deltas == 0)
		git_progress("Receiving objects", progress->received_objects, progress->total_objects);
	else
		git_progress("Resolving deltas", progress->indexed_deltas, progress->total_deltas);
	return 0;
}

/* The system's and the user's config are in sight only here. The repository's own comes first. */
static int read_user_config(struct fetch *fetch)
{
	static const int levels[] = { GIT_CONFIG_LEVEL_SYSTEM, GIT_CONFIG_LEVEL_XDG,
				      GIT_CONFIG_LEVEL_GLOBAL };
	AUTO(free) char *own = path_join(git_repository_commondir(fetch->repository), "config");
	AUTO(git_config_free) git_config *config = NULL;
	int r;

	for (size_t i = 0; i < COUNT_OF(levels); i++)
		git_libgit2_opts(GIT_OPT_SET_SEARCH_PATH, levels[i], NULL);
	r = git_config_open_default(&config);
	for (size_t i = 0; i < COUNT_OF(levels); i++)
		git_libgit2_opts(GIT_OPT_SET_SEARCH_PATH, levels[i], "");
	if (r >= 0 && own)
		r = git_config_add_file_ondisk(config, own, GIT_CONFIG_LEVEL_LOCAL, NULL, false);
	return r < 0 ? r : git_config_snapshot(&fetch->user_config, config);
}

/* NULL if it is unset or empty. */
static const char *setting(const struct fetch *fetch, const char *variable, const char *name)
{
	const char *value = variable ? getenv(variable) : NULL;

	if ((!value || !*value) && git_config_get_string(&value, fetch->user_config, name) < 0)
		return NULL;
	return *value ? value : NULL;
}

/* *proxy_url is malloc'd. With none, libgit2 follows https_proxy, http_proxy and no_proxy. */
static int prepare_network(struct fetch *fetch, char **proxy_url, struct fault *fault)
{
	const char *url = git_remote_url(fetch->remote), *proxy, *file, *folder;
	int r;

	if (strpbrk(url, " \t\r\n") || strstr(url, "::") == url + strcspn(url, ":/["))
		return fault_say(fault, -EINVAL, "the URL has white space in it, or needs a remote helper");
	if (git_repository_is_shallow(fetch->repository) == 1)
		return fault_say(fault, -ENOTSUP, "workfs can't fetch into a shallow clone over the network");
	r = read_user_config(fetch);
	if (r < 0)
		return git_fault(fault, r, "read git's config");
	proxy = setting(fetch, NULL, "http.proxy");
	if (proxy && asprintf(proxy_url, "%s%s", strstr(proxy, "://") ? "" : "http://", proxy) < 0) {
		*proxy_url = NULL;
		return fault_set(fault, -ENOMEM, "read http.proxy");
	}
	file = setting(fetch, "GIT_SSL_CAINFO", "http.sslcainfo");
	folder = setting(fetch, "GIT_SSL_CAPATH", "http.sslcapath");
	if ((file || folder) && !strncmp(url, "https:", 6))
		r = git_libgit2_opts(GIT_OPT_SET_SSL_CERT_LOCATIONS, file, folder);
	if (r < 0)
		return git_fault(fault, r, "load the certificates in \"%s\"", file ?: folder);
	r = git_remote_create_anonymous(&fetch->link, fetch->repository, url);
	return r < 0 ? git_fault(fault, r, "read the URL") : 0;
}

/* As a URL, since libgit2 takes a path with a colon for ssh. */
static int link_to_folder(struct fetch *fetch, const char *path, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer url = { 0 };
	int r = buffer_append(&url, FILE_SCHEME, strlen(FILE_SCHEME));

	for (size_t i = 0; i <= strlen(path) && r >= 0; i++)
		r = path[i] == '%' ? buffer_append(&url, "%25", 3) : buffer_append(&url, path + i, 1);
	if (r < 0)
		return fault_set(fault, r, "read the path");
	r = git_remote_create_anonymous(&fetch->link, fetch->repository, buffer_front(&url));
	return r < 0 ? git_fault(fault, r, "read the path") : 0;
}

static int open_local(const char *path, git_repository **ret, struct fault *fault)
{
	AUTO(free) char *inner = path_join(path, ".git");
	int r;

	if (access(path, R_OK) < 0 || !inner)
		return fault_set(fault, -errno, "open the source");
	/* Before libgit2 sees it, whose own refusals name no remedy. */
	if (base_check_format(access(inner, F_OK) == 0 ? inner : path, fault) < 0)
		return fault->code;
	r = git_repository_open_ext(ret, path, GIT_REPOSITORY_OPEN_NO_SEARCH, NULL);
	if (r == GIT_ENOTFOUND) {
		fault_say(fault, -EINVAL, "the source is not a git repository");
		return fault_remedy(fault, "give the top folder of one, or a URL");
	}
	if (r < 0)
		return git_fault(fault, r, "open the source");
	return base_check_format(git_repository_commondir(*ret), fault);
}

/* Once the objects are copied, libgit2 finds nothing to transfer, and so has no history to walk. */
static int prepare_local(struct fetch *fetch, const char *path, struct fault *fault)
{
	const char *top = git_repository_workdir(fetch->repository) ?: git_repository_path(fetch->repository);
	AUTO(free) char *whole = path[0] == '/' ? strdup(path) : path_join(top, path), *list = NULL;
	AUTO(git_repository_free) git_repository *source = NULL;

	if (!whole)
		return fault_set(fault, -ENOMEM, "open the source");
	if (open_local(whole, &source, fault) < 0)
		return fault->code;
	/* git_repository_is_shallow looks in the wrong folder for a linked worktree. */
	list = path_join(git_repository_commondir(source), "shallow");
	if ((fetch->is_new || !list || access(list, F_OK) == 0 ||
	     git_repository_is_shallow(fetch->repository)) &&
	    source_copy_objects(source, fetch->repository, !fetch->is_new, fault) < 0)
		return fault->code;
	return link_to_folder(fetch, git_repository_path(source), fault);
}

static int download(struct fetch *fetch, const char *proxy_url, struct fault *fault)
{
	char *texts[REFSPECS_MAX + 1] = { 0 };
	git_strarray specs = { texts, fetch->spec_count };
	git_fetch_options options;
	int r;

	for (size_t i = 0; i < fetch->spec_count; i++)
		texts[i] = (char *)git_refspec_string(fetch->specs[i]);
	if (fetch->is_new)
		texts[specs.count++] = "HEAD";
	git_fetch_options_init(&options, GIT_FETCH_OPTIONS_VERSION);
	options.download_tags = GIT_REMOTE_DOWNLOAD_TAGS_ALL;
	options.callbacks.credentials = give_credential;
	options.callbacks.transfer_progress = show_transfer;
	options.callbacks.payload = fetch;
	options.proxy_opts.type = proxy_url ? GIT_PROXY_SPECIFIED : GIT_PROXY_AUTO;
	options.proxy_opts.url = proxy_url;
	r = git_remote_download(fetch->link, &specs, &options);
	if (r >= 0)
		r = git_remote_ls(&fetch->heads, &fetch->head_count, fetch->link);
	return r < 0 ? git_fault(fault, r, "download") : 0;
}

static int write_ref(const struct fetch *fetch, const char *name, const git_oid *id, bool may_move,
		     struct fault *fault)
{
	AUTO(git_reference_free) git_reference *written = NULL;
	git_oid old;
	int r = git_reference_name_to_id(&old, fetch->repository, name);

	if (r == 0 && (!may_move || git_oid_equal(&old, id)))
		return 0;
	r = git_reference_create(&written, fetch->repository, name, id, true, "workfs: fetch");
	return r < 0 ? git_fault(fault, r, "write \"%s\"", name) : 0;
}

static int write_refs_for(const struct fetch *fetch, const git_remote_head *head, struct fault *fault)
{
	int is_valid = 0, r = 0;

	/* This also passes over the peeled tags, NAME^{}. */
	if (git_reference_name_is_valid(&is_valid, head->name) < 0 || !is_valid)
		return 0;
	if (path_beneath(head->name, "refs/tags"))
		r = write_ref(fetch, head->name, &head->oid, false, fault);
	for (size_t i = 0; i < fetch->spec_count && r >= 0; i++) {
		git_buf name = { 0 };

		if (!git_refspec_src_matches(fetch->specs[i], head->name))
			continue;
		r = git_refspec_transform(&name, fetch->specs[i], head->name);
		r = r < 0 ? git_fault(fault, r, "map \"%s\"", head->name)
			  : write_ref(fetch, name.ptr, &head->oid, true, fault);
		git_buf_dispose(&name);
	}
	return r;
}

/* How well a branch stands for the source's HEAD, which may name no branch, or one that is not there. */
static int rank_branch(const git_remote_head *branch, const git_remote_head *head)
{
	if (!path_beneath(branch->name, "refs/heads") || repo_is_context_branch(branch->name))
		return 0;
	if (head && head->symref_target && !strcmp(head->symref_target, branch->name))
		return 3;
	if (head && !git_oid_equal(&head->oid, &branch->oid))
		return 0;
	return !strcmp(branch->name, "refs/heads/main") || !strcmp(branch->name, "refs/heads/master") ? 2 : 1;
}

static json_t *describe_head(const struct fetch *fetch)
{
	const git_remote_head *head = NULL, *best = NULL;
	int best_rank = 0;

	if (fetch->head_count > 0 && !strcmp(fetch->heads[0]->name, "HEAD"))
		head = fetch->heads[0];
	for (size_t i = 0; i < fetch->head_count; i++) {
		int rank = rank_branch(fetch->heads[i], head);

		if (rank > best_rank) {
			best = fetch->heads[i];
			best_rank = rank;
		}
	}
	if (!best && !head)
		return json_null();
	return json_pack("{s:o, s:s}", "branch", best ? jsonx_bytes(best->name) : json_null(), "commit",
			 git_oid_tostr_s(&(best ?: head)->oid));
}

/* git's rule: a colon before the first slash makes it a URL. */
static const char *local_path(const char *url)
{
	if (!strncmp(url, FILE_SCHEME "/", strlen(FILE_SCHEME "/")))
		return url + strlen(FILE_SCHEME);
	return url[strcspn(url, ":/")] == ':' ? NULL : url;
}

int source_fetch(git_remote *remote, bool is_new, json_t **ret, struct fault *fault)
{
	AUTO(fetch_clear)
	struct fetch fetch = { .repository = git_remote_owner(remote), .remote = remote, .is_new = is_new };
	AUTO(free) char *proxy_url = NULL;
	const char *path = local_path(git_remote_url(remote));
	int r = choose_specs(&fetch, fault);

	if (r >= 0)
		r = path ? prepare_local(&fetch, path, fault) : prepare_network(&fetch, &proxy_url, fault);
	if (r >= 0)
		r = download(&fetch, proxy_url, fault);
	for (size_t i = 0; i < fetch.head_count && r >= 0; i++) {
		git_progress("Updating refs", (int64_t)i, (int64_t)fetch.head_count);
		r = write_refs_for(&fetch, fetch.heads[i], fault);
	}
	if (r < 0)
		return r;
	*ret = describe_head(&fetch);
	return *ret ? 0 : fault_set(fault, -ENOMEM, "find the source's HEAD");
}
