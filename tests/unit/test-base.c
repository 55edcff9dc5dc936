#include "tests/unit/volume-fixture.h"
#include "worktree/common/base.h"

/* libgit2 1.5 leaks the state of each regular expression that does not match. We use none ourselves. */
const char *lsan_suppressions(void) __asm__("__lsan_default_suppressions");
__attribute__((used)) const char *lsan_suppressions(void)
{
	return "leak:libpcre2";
}

/* Each script runs in a new repository, .repos/app. $V is the volume. */
static const struct {
	const char *reason, *script;
	const char *refusal; /* NULL: it is accepted */
} setups[] = {
	{ "as git makes it", "true", NULL },
	{ "bare", "rm -rf .git && git init -q --bare", NULL },
	{ "an include", "git config include.path more", "include.path" },
	{ "a conditional include", "git config includeIf.onbranch:x.path more", "includeif.onbranch:x.path" },
	{ "LFS",
	  "git config filter.lfs.process 'git-lfs filter-process' && git config filter.lfs.required true",
	  NULL },
	{ "another program under its name", "git config filter.lfs.clean 'tools/git-lfs clean -- %f'",
	  "filter.lfs.clean" },
	{ "another filter", "git config filter.crypt.smudge 'git-lfs smudge -- %f'", "filter.crypt.smudge" },
	{ "an LFS extension", "git config lfs.extension.zip.clean 'npx zip %f'", "lfs.extension.zip.clean" },
	{ "an LFS transfer", "git config lfs.customtransfer.s3.path tools/s3", "lfs.customtransfer.s3.path" },
	{ "a byte order mark, CRLF and capitals",
	  "printf '\\357\\273\\277[CORE]\\r\\n\\tFsMonitor = h\\r\\n' >.git/config", "core.fsmonitor" },
	{ "relative hooks", "git config core.hooksPath .husky/_", NULL },
	{ "hooks in a home, which may hold the volume", "git config core.hooksPath '~/hooks'",
	  "core.hookspath" },
	{ "relative hooks that would override ours",
	  "git config extensions.worktreeConfig true && git config --worktree core.hooksPath .husky",
	  "config.worktree --unset-all core.hookspath" },
	{ "a hazard in our own file",
	  "git config include.path workfs-hooks.config && git config -f .git/workfs-hooks.config "
	  "core.fsmonitor ./watch",
	  "core.fsmonitor" },
	{ "hooks in a context", "git config core.hooksPath $V/demo/repos/app/hooks", "core.hookspath" },
	{ "hooks in the checkout", "git config core.hooksPath $PWD/hooks", "core.hookspath" },
	{ "hooks by way of a link",
	  "ln -s $V .git/link && git config core.hooksPath $PWD/.git/link/demo/hooks", "core.hookspath" },
	{ "hooks by way of /proc", "git config core.hooksPath /proc/self/cwd/hooks", "core.hookspath" },
	{ "hooks in the git folder", "git config core.hooksPath $PWD/.git/hooks", NULL },
	{ "hooks outside the volume", "git config core.hooksPath /usr/share/no/such/hooks", NULL },
	{ "the hook that status runs",
	  "mkdir -p .git/hooks && install /bin/true .git/hooks/post-index-change", "post-index-change" },
	{ "a hook in the config", "git config hook.lint.command 'make lint'", "hook.lint.command" },
	{ "a monitor program", "git config core.fsmonitor tools/watch", "core.fsmonitor" },
	{ "git's own monitor", "git config core.fsmonitor true", NULL },
	{ "an external diff", "git config diff.external ./diff", "diff.external" },
	{ "textconv", "git config diff.a.b.textconv '/usr/bin/python3 -m show'", "diff.a.b.textconv" },
	{ "a diff driver", "git config diff.a.command make", "diff.a.command" },
	{ "a pattern is no command", "git config diff.a.xfuncname '^def'", NULL },
	{ "a merge driver", "git config merge.a.driver 'npx merge'", "merge.a.driver" },
	{ "the idiom that keeps ours", "git config merge.ours.driver true", NULL },
	{ "a plain pager", "git config core.pager 'less -FRX' && git config pager.diff false", NULL },
	{ "a pager in the tree", "git config pager.diff tools/page", "pager.diff" },
	{ "a pager given a script", "git config core.pager 'sh page'", "core.pager" },
	{ "a pipeline", "git config core.pager 'cat|./page'", "core.pager" },
	{ "another work tree", "git config core.worktree $V", "core.worktree" },
	{ "config for each worktree",
	  "git config core.repositoryFormatVersion 1 && git config extensions.worktreeConfig true", NULL },
	{ "a hazard in it",
	  "git config extensions.worktreeConfig true && git config --worktree core.fsmonitor ./watch",
	  "config.worktree --unset-all core.fsmonitor" },
	{ "SHA-256", "rm -rf .git && git init -q --object-format=sha256", "SHA-1" },
	{ "reftable", "git config extensions.refStorage reftable", "git refs migrate" },
	{ "relative worktrees", "git config extensions.relativeWorktrees true", "--no-relative-paths" },
	{ "an extension to come", "git config core.repositoryFormatVersion 1 && git config extensions.new 1",
	  "extensions.new" },
	{ "a partial clone", "git config remote.origin.promisor true", NULL },
	{ "a .git file", "git init -q --separate-git-dir $V/elsewhere", "a file or a link" },
	{ "a .git link", "mv .git $V/elsewhere && ln -s $V/elsewhere .git", "a file or a link" },
	{ "alternates", "echo $V >.git/objects/info/alternates", "git repack -a -d" },
	{ "an empty list of them", "echo >.git/objects/info/alternates", NULL },
	{ "objects behind a link", "mv .git/objects $V && ln -s $V/objects .git", "behind a link" },
	{ "a broken config", "echo '[core' >>.git/config", "config" },
	{ "a config that would block", "rm .git/config && mkfifo .git/config", "not a regular file" },
	{ "no repository", "rm -rf .git", "not a git repository" },
	{ "a link in .repos", "cd .. && mv app $V && ln -s $V/app", "a link or a file" },
};

static struct volume *volume_with_base(const char *script)
{
	char command[1024];
	struct fault fault;

	snprintf(command, sizeof(command),
		 "export V=$(pwd -P) HOME=$PWD GIT_CONFIG_NOSYSTEM=1; git init -q .repos/app && cd "
		 "$V/.repos/app && %s",
		 script);
	fixture_shell(command);
	ASSERT_OK(git_setup(&fault), &fault);
	return fixture_volume();
}

START_TEST(judges_a_base)
{
	AUTO(volume_close) struct volume *volume = volume_with_base(setups[_i].script);
	AUTO(base_close) struct base *base = NULL;
	const char *refusal = setups[_i].refusal;
	struct fault fault = { 0 };
	bool is_refused = base_open(volume, "app", &base, &fault) < 0 || base_check(base, &fault) < 0;

	ck_assert_msg(refusal ? is_refused && strstr(FAULT_MESSAGE(&fault), refusal) : !is_refused, "%s: %s",
		      setups[_i].reason, is_refused ? FAULT_MESSAGE(&fault) : "accepted");
}

START_TEST(a_missing_base_leaves_no_lock)
{
	AUTO(volume_close) struct volume *volume = fixture_volume();
	struct base *base = NULL;
	struct fault fault;

	ASSERT_FAULT(base_open(volume, "app", &base, &fault), &fault, -ENOENT, "workfs repo add");
	ASSERT_FAULT(base_open(volume, "../app", &base, &fault), &fault, -EINVAL, "invalid repository name");
	ck_assert_int_eq(fixture_mode(".workfs/repos"), 0);
}

START_TEST(copies_config_without_credentials)
{
	AUTO(volume_close)
	struct volume *volume = volume_with_base("cat >.git/config <<'E'\n"
						 "[remote \"origin\"]\n"
						 "url = https://me:secret@example.org/a?secret\n"
						 "pushurl = https://secret@example.org/b\n"
						 "proxy = http://secret@example.org\n"
						 "fetch = +refs/heads/a:refs/remotes/origin/a\n"
						 "fetch = +refs/heads/b:refs/remotes/origin/b\n"
						 "[remote \"https://secret@example.org\"]\nfetch = a:b\n"
						 "[branch \"main\"]\nremote = https://secret@example.org/c\n"
						 "[http]\nextraHeader = Authorization: secret\n"
						 "[credential]\nhelper = !echo secret\n"
						 "[url \"https://secret@example.org\"]\ninsteadOf = x:\n"
						 "[user]\nname = A B\nsigningKey = secret\n"
						 "[core]\nautocrlf\nsshCommand = sshpass -p secret ssh\n"
						 "E");
	AUTO(git_config_free) git_config *config = NULL;
	AUTO(base_close) struct base *base = NULL;
	struct fault fault;

	ASSERT_OK(base_open(volume, "app", &base, &fault), &fault);
	ck_assert_int_eq(git_config_open_ondisk(&config, "copy"), 0);
	ASSERT_OK(base_copy_config(base, config, &fault), &fault);
	fixture_shell("git config --file copy --list | LC_ALL=C sort >listed");
	fixture_expect_text("listed", "branch.main.remote=https://example.org/c\n"
				      "core.autocrlf=true\n"
				      "remote.origin.fetch=+refs/heads/a:refs/remotes/origin/a\n"
				      "remote.origin.fetch=+refs/heads/b:refs/remotes/origin/b\n"
				      "remote.origin.pushurl=https://example.org/b\n"
				      "remote.origin.url=https://example.org/a\n"
				      "user.name=A B\n");
}

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, judges_a_base, 0, COUNT_OF(setups));
	tcase_add_test(tests, a_missing_base_leaves_no_lock);
	tcase_add_test(tests, copies_config_without_credentials);
}
