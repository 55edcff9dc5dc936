#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "sched/policy/sources-declared.h"
#include "sched/sources/program.h"
#include "sched/sources/requirements.h"
#include "tests/unit/unit.h"

#define ALLOW DECISION_ALLOW
#define ASK DECISION_ASK
#define DENY DECISION_DENY

/* In these texts ' stands for ". */
#define PIP(keys) "{'package_managers': {'pip': {" keys "}}}"
static const char declared[] =
	"{'package_managers': {"
	"'pip': {'registries': [{'url': 'https://pypi.example/simple/', 'trusted': true}],"
	"        'max_install_size_mb': 5, 'blocked_packages': ['PyAutoGUI', 'bad_one', 'evil-*']},"
	"'npm': {'registries': [{'url': 'https://npm.example'}], 'blocked_packages': ['left-pad', "
	"'@evil/*']},"
	"'conda': {'blocked_packages': ['bad']}, 'cargo': {'enabled': false}},"
	"'web_access': {'allowed_domains': ['*.Files.example.'], 'blocked_domains': ['no.files.example']},"
	"'git': {'allowed_remotes': ['https://hub.example/team/*', 'git@hub.example:team/app.git'],"
	"        'max_clone_size_mb': 9}}";

static int parse(const char *text, struct sources **ret, struct fault *fault)
{
	AUTO(free) char *json = strdup(text);

	for (char *c = json; (c = strchr(c, '\''));)
		*c = '"';
	return sources_parse(json, strlen(json), ret, fault);
}

static bool reaches_any_host = true;

/* Words are split at spaces. "~" is a space within one, "?" a computed one, "..." xargs, "+" a variable. */
static struct judgement judge(const char *json, const char *command)
{
	AUTO(close) int fd = open(".", O_PATH | O_DIRECTORY);
	AUTO(free) char *copy = strdup(command);
	const char *words[64], *env[4] = { 0 };
	struct subject subject = { .workspace = "/volume/demo",
				   .workspace_fd = fd,
				   .reaches_any_host = reaches_any_host };
	struct invocation invocation = { &subject, command, words, 0, false, env, subject.workspace };
	struct judgement judgement = { 0 };
	struct sources *sources = NULL;
	struct fault fault;
	char *rest = copy;

	ASSERT_OK(json ? parse(json, &sources, &fault) : 0, &fault);
	for (char *word; (word = strsep(&rest, " "));) {
		for (char *c = word; (c = strchr(c, '~'));)
			*c = ' ';
		if (word[0] == '+')
			env[0] = word + 1;
		else if (!strcmp(word, "..."))
			invocation.has_more = true;
		else
			words[invocation.count++] = strcmp(word, "?") ? word : NULL;
	}
	ASSERT_OK(sources_judge(sources, &invocation, &judgement, &fault), &fault);
	sources_free(sources);
	return judgement;
}

static void expect(const char *json, const char *command, enum decision decision, const char *why)
{
	AUTO(judgement_clear) struct judgement judgement = judge(json, command);

	ck_assert_msg(judgement.decision == decision && strstr(judgement.why ?: "", why), "%s: %s: %s",
		      command, decision_name(judgement.decision), judgement.why);
}

static const struct {
	const char *command;
	enum decision decision;
	const char *why;
} commands[] = {
	{ "pip install pandas==2.2 pyautogui2 -e . ./pyautogui", ALLOW, "" },
	{ "pip uninstall pyautogui", ALLOW, "" },
	{ "pip show install pyautogui", ALLOW, "" },
	{ "pip install -t pyautogui --prefix ? six", ALLOW, "" },
	{ "pip install PyAutoGUI==0.9", DENY, "blocks the package pyautogui" },
	{ "/usr/bin/pip3.11 -q --cache list install --pre Bad.-One[x]>1", DENY, "bad-one" },
	{ "pip download -- evil_thing;python_version>'3'", DENY, "evil-*" },
	{ "python3 -I -W ignore -um pip install pyautogui", DENY, "pyautogui" },
	{ "python -mpip wheel ~pyautogui~(>1)", DENY, "pyautogui" },
	{ "python x.py -m pip install pyautogui", ALLOW, "" },
	{ "python -c x -m pip install pyautogui", ALLOW, "" },
	{ "python -m ? install six", ASK, "module" },
	{ "pip install dist/Bad_One-1.0-py3-none-any.whl[x]", DENY, "bad-one" },
	{ "pip install bad-one-1.0.tar.gz", DENY, "bad-one" },
	{ "pip install https://a.files.example/bad%5Fone-1.0.zip?x#sha256=1", DENY, "bad-one" },
	{ "pip install file:///x/pyautogui-1.0.zip", DENY, "pyautogui" },
	{ "pip install -e git+https://hub.example/team/x@v1#egg=pyautogui", DENY, "pyautogui" },
	{ "pip install pyautogui~@~https://a.files.example/x.zip", DENY, "pyautogui" },
	{ "pip install x[a]@https://other.example/x.zip", DENY, "other.example" },
	{ "pip install https://a.files.example/x.zip -f wheels", ALLOW, "" },
	{ "pip install -f https://NO.files.example./ x", DENY, "blocks no.files.example" },
	{ "pip install git+ssh://git@hub.example/team/app.git@main", ALLOW, "" },
	{ "pip install x~@~git+https://hub.example/other/x", DENY, "remote" },
	{ "pip install -i https://PyPI.example:443/simple six", ALLOW, "" },
	{ "pip install -Uihttps://other.example/simple six", DENY, "registry" },
	{ "pip install --extra-index=https://pypi.example/simpler six", DENY, "registry" },
	{ "pip install --index-url http://pypi.example/simple six", DENY, "registry" },
	{ "pip list -o -i https://other.example", DENY, "registry" },
	{ "+PIP_EXTRA_INDEX_URL=https://pypi.example/simple~https://o.example pip install six", DENY,
	  "o.example" },
	{ "+PIP_INDEX_URL pip install six", ASK, "computed" },
	{ "pip config set global.index-url https://other.example", DENY, "registry" },
	{ "pip install ?", ASK, "computed" },
	{ "pip install ? pyautogui", DENY, "pyautogui" },
	{ "pip ? six", ASK, "computed" },
	{ "pip install ...", ASK, "added" },
	{ "pip install -r missing.txt", ASK, "does not exist" },
	{ "pip install -r /etc/passwd", ASK, "outside" },
	{ "pip install -r ../other/r.txt", ASK, "outside" },
	{ "pip install -r .", ASK, "regular" },
	{ "pip install -r https://a.files.example/r.txt", ASK, "path" },
	{ "uv pip install pyautogui", DENY, "pyautogui" },
	{ "uv add --index x=https://other.example six", DENY, "registry" },
	{ "uv run --with pyautogui x.py", DENY, "pyautogui" },
	{ "uv run pip install pyautogui", DENY, "pyautogui" },
	{ "uv run x.py pyautogui -i https://other.example", ALLOW, "" },
	{ "uvx pyautogui@1", DENY, "pyautogui" },
	{ "uv tool run pyautogui", DENY, "pyautogui" },
	{ "pipx run --spec pyautogui x", DENY, "pyautogui" },
	{ "npm i left_pad @good/left-pad ./left-pad x@^1.2", ALLOW, "" },
	{ "npm i -D left-pad@1", DENY, "left-pad" },
	{ "yarn global add @Evil/x@2", DENY, "@evil/*" },
	{ "pnpm add pad@npm:left-pad@1", DENY, "left-pad" },
	{ "npm i ./left-pad-1.3.0.tgz", DENY, "left-pad" },
	{ "npm i someone/repo", DENY, "github.com" },
	{ "npm i git@hub.example:other/app.git", DENY, "remote" },
	{ "npm i x@git+ssh://git@hub.example/team/app#v1", ALLOW, "" },
	{ "npm --registry https://other.example i x", DENY, "registry" },
	{ "npm config set @a:registry=https://other.example", DENY, "registry" },
	{ "+npm_config_registry=https://other.example npm i x", DENY, "registry" },
	{ "npx -p a -p left-pad x", DENY, "left-pad" },
	{ "npx -y cowsay left-pad", ALLOW, "" },
	{ "npm run left-pad", ALLOW, "" },
	{ "npm ci", ASK, "package.json" },
	{ "mamba create -n bad forge::good", ALLOW, "" },
	{ "micromamba install forge::bad=1", DENY, "bad" },
	{ "conda env create -f e.yml", ASK, "YAML" },
	{ "cargo build", DENY, "disables cargo" },
	{ "git clone --depth 1 -b a:b HTTPS://me:secret@Hub.Example./team/app.git ?", ALLOW, "" },
	{ "git clone git@hub.example:team/app", ALLOW, "" },
	{ "git clone ./a:b", ALLOW, "" },
	{ "git clone file:///x y", ALLOW, "" },
	{ "git -C x --no-pager clone -qb main --dep 1 hub.example:other/app", DENY, "over ssh" },
	{ "git clone https://hub.example/team/../other/app", DENY, ".." },
	{ "git clone https://hub.example/team/%2e%2E%2fother", DENY, ".." },
	{ "git clone https://hub.example@other.example/team/app", DENY, "other.example" },
	{ "git clone https://other.example#@hub.example/team/app", DENY, "malformed" },
	{ "git clone https://hub.example.other.example/team/app", DENY, "remote" },
	{ "git clone https://hub.example:8443/team/app", DENY, "remote" },
	{ "git clone https://hub.example/teams/app", DENY, "remote" },
	{ "git clone ext::sh", DENY, "helper" },
	{ "git clone ?", ASK, "computed" },
	{ "git clone ...", ASK, "added" },
	{ "git clone --recursive https://hub.example/team/app", ASK, "submodules" },
	{ "git push -u origin main:main ?", ALLOW, "" },
	{ "git push --repo=o.example:x", DENY, "remote" },
	{ "git fetch --multiple origin o.example:x", DENY, "remote" },
	{ "git pull --rebase https://o.example/x main", DENY, "remote" },
	{ "git ls-remote --heads git://o.example/x", DENY, "remote" },
	{ "git archive --remote o.example:x HEAD", DENY, "remote" },
	{ "git remote -v add -t main up o.example:x", DENY, "remote" },
	{ "git remote set-url --push up https://o.example/x", DENY, "remote" },
	{ "git remote set-url up https://hub.example/team/a https://o.example/old", ALLOW, "" },
	{ "git submodule add --name n o.example:x", DENY, "remote" },
	{ "git subtree -P lib add o.example:x main", DENY, "remote" },
	{ "git config --local remote.up.URL o.example:x", DENY, "remote" },
	{ "git -c remote.up.url=o.example:x fetch up", DENY, "remote" },
	{ "git -c url.a.insteadOf=b fetch", ASK, "rewrites" },
	{ "+GIT_CONFIG_COUNT=1 git fetch", ASK, "variable" },
	{ "git -c ? -C x -c ? commit -m ?", ALLOW, "" },
	{ "git --config-env ? log", ALLOW, "" },
	{ "git -c ? fetch", ASK, "setting is computed" },
	{ "git -c ? some-alias", ASK, "setting is computed" },
	{ "pip install --root-user-action ? --use-feature ? --use-deprecated ? --keyring-provider ? six",
	  ALLOW, "" },
	{ "git config user.name ?", ALLOW, "" },
	{ "git commit -m https://o.example/x ?", ALLOW, "" },
	{ "git ?", ASK, "computed" },
};

START_TEST(judges)
{
	expect(declared, commands[_i].command, commands[_i].decision, commands[_i].why);
}
END_TEST

START_TEST(a_section_that_is_there_lists_everything)
{
	static const char *const programs[] = {
		"pip3 list", "python3.11 -m pip", "uv", "pipx", "npx x", "yarn", "mamba"
	};

	for (size_t i = 0; i < COUNT_OF(programs); i++) {
		expect("{'package_managers': {}}", programs[i], DENY, "not among");
		expect("{}", programs[i], ALLOW, "");
	}
	expect(PIP("'enabled': false"), "python -m pip list", DENY, "disables pip");
	expect("{}", "pip install ? -r x git+https://o.example/x", ALLOW, "");
	expect("{'git': {}}", "git clone https://o.example/x", DENY, "does not allow");
	expect("{'git': {'allowed_remotes': ['*']}}", "git clone --recursive o.example:x", ALLOW, "");
	expect("{'git': {'enabled': false, 'allowed_remotes': ['*']}}", "git clone o.example:x", DENY,
	       "disables");
	expect("{'git': {'enabled': false}}", "git fetch origin", ASK, "local or not");
	expect("{'git': {'enabled': false}}", "git clone ../a b", ALLOW, "");
}
END_TEST

static const struct {
	const char *command;
	bool wants_venv;
	int64_t megabytes;
} effects[] = {
	{ "pip install six", true, 5 },
	{ "python3 -m pip -q install six", true, 5 },
	{ ".venv/bin/pip3 install six", true, 5 },
	{ "mine/bin/pip install six", false, 5 },
	{ "pip download six", false, 5 },
	{ "pip list", false, 0 },
	{ "git clone a b", false, 9 },
	{ "git push", false, 0 },
};

START_TEST(notes_the_venv_and_the_cap)
{
	AUTO(judgement_clear) struct judgement with = judge(declared, effects[_i].command);
	AUTO(judgement_clear) struct judgement without = judge(NULL, effects[_i].command);

	ck_assert(with.wants_venv == effects[_i].wants_venv && without.wants_venv == with.wants_venv);
	ck_assert_int_eq(with.max_added_bytes, effects[_i].megabytes << 20);
	ck_assert_int_eq(without.max_added_bytes, 0);
}
END_TEST

#define BYTES(text) text, sizeof(text) - 1
static const struct {
	const char *data;
	size_t size;
	enum decision decision;
	const char *why;
} files[] = {
	{ BYTES(""), ALLOW, "" },
	{ BYTES("# -*- coding: utf-8 -*-\n# pyautogui\nsix # pyautogui\na==1 \\\n  --hash=sha256:1\n"), ALLOW,
	  "" },
	{ BYTES("six\r\n\r\n  PyAutoGUI >= 1\r\n"), DENY, "\"r.txt\", line 3" },
	{ BYTES("six\rpyautogui"), DENY, "line 2" },
	{ BYTES("six\xe2\x80\xa8pyautogui"), DENY, "line 2" },
	{ BYTES("\xef\xbb\xbfpyautogui"), DENY, "line 1" },
	{ BYTES("\xff\xfe"
		"e\0v\0i\0l\0-\0x\0"),
	  DENY, "evil" },
	{ BYTES("\xfe\xff\0e\0v\0i\0l\0-\0x"), DENY, "evil" },
	{ BYTES("e\0v\0i\0l\0-\0x\0"), ASK, "byte order mark" },
	{ BYTES("# coding: utf-7\nsix"), ASK, "encoding" },
	{ BYTES("\xc2\xa0pyautogui"), ASK, "unusual" },
	{ BYTES("pyauto\\\r\ngui\\"), DENY, "line 1" },
	{ BYTES("# note \\\npyautogui"), DENY, "line 2" },
	{ BYTES("-r 'sub/a b.txt'"), DENY, "\"../last.txt\", line 1" },
	{ BYTES("--constraint=/tmp/t.txt"), DENY, "bad-one" },
	{ BYTES("-r /tmp/../last.txt"), ASK, "outside" },
	{ BYTES("-r link"), ASK, "symbolic" },
	{ BYTES("-r pipe"), ASK, "regular" },
	{ BYTES("-r r.txt\n-r r.txt\n-r r.txt\n-r r.txt"), ASK, "nested" },
	{ BYTES("-r 'open"), ASK, "quote" },
	{ BYTES("-i ${INDEX}"), ASK, "variable" },
	{ BYTES("pyautogui==${V}"), DENY, "pyautogui" },
	{ BYTES("--extra-index-url https://o.example"), DENY, "registry" },
	{ BYTES("-e git+https://o.example/x#egg=x"), DENY, "remote" },
};

START_TEST(reads_requirement_files)
{
	AUTO(close) int fd = open("r.txt", O_WRONLY | O_CREAT, 0600);

	ck_assert(!io_write_all(fd, files[_i].data, files[_i].size));
	ck_assert(!mkdir("sub", 0700) && !mkdir(".scratch", 0700) && !mkfifo("pipe", 0600) &&
		  !symlink("last.txt", "link"));
	unit_write_file("sub/a b.txt", "-r../last.txt\n");
	unit_write_file("last.txt", "pyautogui\n");
	unit_write_file(".scratch/t.txt", "bad.one==1\n");
	expect(declared, "pip install -Ur r.txt", files[_i].decision, files[_i].why);
}
END_TEST

START_TEST(bounds_what_it_reads)
{
	FILE *file = fopen("r.txt", "w");

	for (int i = 0; i <= 50000; i++)
		fputs("six\n", file);
	fclose(file);
	expect(declared, "pip install -r r.txt", ASK, "more than 50000");
	ck_assert(!truncate("r.txt", REQUIREMENTS_SIZE_MAX + 1));
	expect(declared, "pip install -r r.txt", ASK, "4 MiB");
}
END_TEST

START_TEST(reads_package_json)
{
	unit_write_file("package.json",
			"{\"dependencies\": {\"a\": \"^1\", \"b\": \"file:../b\", \"c\": \"workspace:*\"}}");
	expect(declared, "npm install", ALLOW, "");
	unit_write_file("package.json", "{\"devDependencies\": {\"a\": \"npm:left-pad@1\"}}");
	expect(declared, "yarn", DENY, "\"package.json\": sources.json blocks");
}
END_TEST

static const char *const refusals[][2] = {
	{ "{\n'gits': {}}", "line 2: unknown key \"gits\"" },
	{ "{'git': true}", "needs an object" },
	{ "{'git': {'enabled': 'no'}}", "true or false" },
	{ "{'git': {'allowed_remotes': [\n\n'hub.example/*']}}", "line 3" },
	{ "{'git': {'max_clone_size_mb': 0}}", "from 0.001" },
	{ "{'package_managers': {'Pip': {}}}", "lower case" },
	{ "{'package_managers': {'yarn': {}}}", "follows \"npm\"" },
	{ "{'package_managers': {'gem': {'blocked_packages': ['a']}}}", "only" },
	{ PIP("'blocked_packages': ['a==1']"), "without versions" },
	{ PIP("'blocked_packages': 'a'"), "array" },
	{ PIP("'registries': [{}]"), "needs a \"url\"" },
	{ PIP("'registries': [{'url': 'https://a:b@c.example'}]"), "credentials" },
	{ PIP("'registries': [{'url': 'http://c.example'}]"), "trusted" },
	{ PIP("'registries': [{'url': 'https://c.example'}, {'url': 'http://c.example', 'trusted': true}]"),
	  "certificate" },
	{ "{'web_access': {'allowed_domains': ['https://a.example']}}", "names like" },
	{ "{'runtime': {'interpreters': {'python': 'python3'}}}", "absolute" },
};

START_TEST(refuses_with_the_cause)
{
	struct sources *sources = NULL;
	struct fault fault;

	ck_assert_int_eq(parse(refusals[_i][0], &sources, &fault), -EINVAL);
	ck_assert_msg(strstr(fault.text, refusals[_i][1]), "%s", fault.text);
}
END_TEST

START_TEST(only_a_missing_file_means_no_limits)
{
	struct sources *sources = NULL;
	struct fault fault;

	ck_assert(sources_load(".", &sources, &fault) == 0 && !sources && !sources_env(sources)[0]);
	ck_assert(!symlink("gone", "sources.json"));
	ck_assert_int_eq(sources_load(".", &sources, &fault), -ENOENT);
	ck_assert_ptr_nonnull(strstr(fault.text, "is a link to a file that does not exist"));
}
END_TEST

START_TEST(trust_never_switches_tls_checks_off)
{
	struct sources *sources = NULL;
	struct fault fault;

	ASSERT_OK(parse(PIP("'registries': [{'url': 'https://a.example/', 'trusted': true},"
			    "{'url': 'http://b.example:81/', 'trusted': true}, {'url': 'file:///c'}]"),
			&sources, &fault),
		  &fault);
	ck_assert_str_eq(sources_env(sources)[0], "PIP_INDEX_URL=https://a.example/");
	ck_assert_str_eq(sources_env(sources)[1], "PIP_EXTRA_INDEX_URL=http://b.example:81/ file:///c");
	ck_assert_str_eq(sources_env(sources)[4], "PIP_TRUSTED_HOST=b.example:81");
	ck_assert_ptr_null(sources_env(sources)[5]);
	sources_free(sources);
}
END_TEST

#define PICK(seed, ...)                                                                                      \
	({                                                                                                   \
		static const char *const all_[] = { __VA_ARGS__ };                                           \
		all_[unit_random(seed, COUNT_OF(all_))];                                                     \
	})

START_TEST(no_spelling_of_a_blocked_name_passes)
{
	uint64_t seed = 1;

	for (int round = 0; round < 300; round++) {
		char text[256];

		snprintf(text, sizeof(text), "%s%s%s%s%s%s%s",
			 PICK(&seed, "", "\xef\xbb\xbf", "six\r\n", "#\\\n\t"),
			 PICK(&seed, "bad", "BAD", "b\\\nAd"), PICK(&seed, "-", "_", ".", "_.-"),
			 PICK(&seed, "one", "One"), PICK(&seed, "", "[a,b]", " [a]"),
			 PICK(&seed, "", "==1", " ~= 1.0", ";os_name=='a'", " @ file:///x"),
			 PICK(&seed, "", "\n", " # x\r\n", " \\\n --hash=a:b"));
		unit_write_file("r.txt", text);
		expect(declared, "pip install -r r.txt", DENY, "bad-one");
	}
}
END_TEST

START_TEST(a_remote_is_allowed_by_its_host_and_path_alone)
{
	uint64_t seed = 2;

	for (int round = 0; round < 1000; round++) {
		bool has_host = unit_random(&seed, 2), has_path = unit_random(&seed, 2);
		struct remote remote;
		char url[256];

		snprintf(url, sizeof(url), "%s://%s%s%s%s", PICK(&seed, "https", "HTTPS"),
			 PICK(&seed, "", "a:b@", "hub.example@", "a%40b@"),
			 has_host ? PICK(&seed, "hub.example", "HUB.example.")
				  : PICK(&seed, "xhub.example", "hub.example.x"),
			 PICK(&seed, "", ":443"),
			 has_path ? PICK(&seed, "/team/a", "//team/./a.git/", "/%74eam/a/b")
				  : PICK(&seed, "", "/team", "/x/team/a", "/team/../a", "/x?/team/a"));
		ck_assert_msg((remote_parse(url, &remote) == REMOTE_NETWORK &&
			       remote_matches("https://hub.example/team/*", &remote)) ==
				      (has_host && has_path),
			      "%s", url);
	}
}
END_TEST

START_TEST(a_damaged_file_loads_or_names_its_line)
{
	uint64_t seed = 3;

	for (int round = 0; round < 1000; round++) {
		AUTO(free) char *text = strdup(declared);
		struct sources *sources = NULL;
		struct fault fault;

		text[unit_random(&seed, sizeof(declared) - 1)] = (char)(1 + unit_random(&seed, 126));
		if (parse(text, &sources, &fault) < 0)
			ck_assert_msg(strstr(fault.text, "\"sources.json\", line "), "%s", fault.text);
		sources_free(sources);
	}
}
END_TEST

#define MANAGERS "{'package_managers': {'npm': {'max_install_size_mb': 1}, 'pip': {}}}"

START_TEST(what_the_proxy_enforces_asks_only_where_it_is_open)
{
	static const char *const cases[][2] = {
		{ declared, "git submodule update" },
		{ declared, "git clone --recursive https://hub.example/team/app" },
		{ declared, "git clone ?" },
		{ declared, "git -c url.a.insteadOf=b fetch" },
		{ declared, "+PIP_INDEX_URL pip install six" },
		{ MANAGERS, "npm install" },
		{ MANAGERS, "pip install ? -r missing.txt" },
		{ MANAGERS, "python -m ? install six" },
	};
	AUTO(judgement_clear) struct judgement capped = { 0 };

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		reaches_any_host = false;
		expect(cases[i][0], cases[i][1], ALLOW, "");
		reaches_any_host = true;
		expect(cases[i][0], cases[i][1], ASK, "");
	}
	reaches_any_host = false;
	expect(declared, "npm install", ASK, "package.json");
	expect(declared, "git clone https://other.example/a", DENY, "does not allow");
	capped = judge(MANAGERS, "npm ?");
	reaches_any_host = true;
	ck_assert_int_eq(capped.max_added_bytes, 1 << 20);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_test(tests, what_the_proxy_enforces_asks_only_where_it_is_open);
	tcase_add_loop_test(tests, judges, 0, COUNT_OF(commands));
	tcase_add_test(tests, a_section_that_is_there_lists_everything);
	tcase_add_loop_test(tests, notes_the_venv_and_the_cap, 0, COUNT_OF(effects));
	tcase_add_loop_test(tests, reads_requirement_files, 0, COUNT_OF(files));
	tcase_add_test(tests, bounds_what_it_reads);
	tcase_add_test(tests, reads_package_json);
	tcase_add_loop_test(tests, refuses_with_the_cause, 0, COUNT_OF(refusals));
	tcase_add_test(tests, only_a_missing_file_means_no_limits);
	tcase_add_test(tests, trust_never_switches_tls_checks_off);
	tcase_add_test(tests, no_spelling_of_a_blocked_name_passes);
	tcase_add_test(tests, a_remote_is_allowed_by_its_host_and_path_alone);
	tcase_add_test(tests, a_damaged_file_loads_or_names_its_line);
}
