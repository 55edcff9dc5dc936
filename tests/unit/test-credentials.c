#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "sched/config/config.h"
#include "sched/config/credential-secret.h"
#include "tests/unit/unit.h"

#define ENDPOINTS "'endpoints': ['api.test']"
#define ONE(keys) "{'a': {'file': '/s', " ENDPOINTS ", " keys "}}"

/* Single quotes stand for double ones. The value starts on line 2. */
static int parse(const char *value, struct config **ret, struct fault *fault)
{
	char text[4096];

	snprintf(text, sizeof(text), "{\n'credentials': %s}", value);
	for (char *quote = text; (quote = strchr(quote, '\''));)
		*quote = '"';
	return config_parse(text, strlen(text), 0, 0, ret, fault);
}

/* Releases value. */
static void assert_json(json_t *value, const char *expected)
{
	AUTO(free) char *text = json_dumps(value, JSON_COMPACT);

	json_decref(value);
	for (char *quote = text; quote && (quote = strchr(quote, '"'));)
		*quote = '\'';
	ck_assert_pstr_eq(text, expected);
}

static const struct {
	const char *value, *message;
} refusals[] = {
	{ "[]", "must be an object" },
	{ "{'a': 'hunter2'}", "\"a\" must be an object" },
	{ "{'a.b': {}}", "a credential's name is" },
	{ "{'': {}}", "a credential's name is" },
	{ "{'a': {" ENDPOINTS "}}", "either \"file\" or \"env\"" },
	{ ONE("'env': 'A'"), "either \"file\" or \"env\"" },
	{ "{'a': {'file': '/s'}}", "needs \"endpoints\"" },
	{ "{'a': {'file': '/s', 'endpoints': []}}", "needs \"endpoints\"" },
	{ "{'a': {'file': 'hunter2'}}", "absolute path" },
	{ "{'a': {'env': 'hunter2-'}}", "name of a variable" },
	{ "{'a': {'endpoints': 'api.test'}}", "must be an array" },
	{ "{'a': {'endpoints': [1]}}", "an endpoint is a string" },
	{ "{'a': {'endpoints': ['ftp://api.test']}}", "ftp://api.test" },
	{ "{'a': {'endpoints': ['https://*']}}", "https://*" },
	{ "{'a': {'endpoints': ['api.example.*']}}", "api.example.*" },
	{ ONE("'secret': 'hunter2'"), "unknown key \"secret\"" },
	{ ONE("'variable': '1A'"), "name of a variable" },
	{ ONE("'variable': 'https_proxy'"), "which workfs needs" },
	{ ONE("'header': 'Authorization: Bearer hunter2'"), "holds {secret} once" },
	{ ONE("'header': 'A: {secret}{secret}'"), "holds {secret} once" },
	{ ONE("'header': 'Bearer {secret}'"), "holds {secret} once" },
	{ ONE("'header': 'A: {secret}\\r\\nB: c'"), "one line" },
	{ ONE("'header': 'A: Bearer\\u00a0{secret}'"), "no-break space" },
	{ ONE("'header': 'host: {secret}'"), "can't hold a secret" },
	{ ONE("'basic_user': 'me:hunter2'"), "with no \":\"" },
	{ ONE("'basic_user': 'me', 'header': 'A: {secret}'"), "has both" },
	{ ONE("'contexts': '*'"), "must be an array" },
	{ ONE("'contexts': ['team-*']"), "whole ids" },
};

START_TEST(refuses_with_line_and_cause)
{
	AUTO(config_free) struct config *config = NULL;
	struct fault fault;

	ck_assert_int_eq(parse(refusals[_i].value, &config, &fault), -EINVAL);
	ck_assert_msg(strstr(fault.text, refusals[_i].message) && strstr(fault.text, "line 2"), "%s",
		      fault.text);
	ck_assert_ptr_null(strstr(fault.text, "hunter2"));
}
END_TEST

START_TEST(a_job_gets_only_what_it_holds)
{
	AUTO(json_decref) json_t *held = json_pack("[sssss]", "c", "b", "b", "unknown", "_note");
	AUTO(config_free) struct config *config = NULL;
	struct fault fault;

	ASSERT_OK(parse("{'_note': 1, 'a': {'file': '/a', 'endpoints': ['a.test'], 'variable': 'A', "
			"'contexts': ['*']},"
			"'b': {'file': '/b', 'endpoints': ['b.test'], 'variable': 'B', 'contexts': ['one'], "
			"'_': 1},"
			"'c': {'file': '/c', 'endpoints': ['c.test'], 'variable': 'B'}}",
			&config, &fault),
		  &fault);
	ck_assert(credentials_has(config->credentials, "a") &&
		  !credentials_has(config->credentials, "_note"));
	assert_json(credentials_names(config->credentials), "['a','b','c']");
	assert_json(credentials_standing(config->credentials, "one"), "['a','b']");
	assert_json(credentials_standing(config->credentials, "on"), "['a']");
	assert_json(credentials_endpoints(config->credentials, held), "['b.test','c.test']");
	assert_json(credentials_variables(config->credentials, held), "['B=workfs.b.placeholder']");
	assert_json(credentials_plan(config->credentials, held),
		    "{'b':{'file':'/b','endpoints':['b.test'],'variable':'B'},"
		    "'c':{'file':'/c','endpoints':['c.test'],'variable':'B'}}");
	assert_json(credentials_plan(config->credentials, NULL), "{}");
	assert_json(credentials_plan(NULL, held), "{}");
}
END_TEST

START_TEST(secrets_leave_the_environment)
{
	static char entry[] = "SHARED_KEY=hunter2\n";
	AUTO(json_decref) json_t *held = json_pack("[ss]", "b", "c");
	AUTO(config_free) struct config *config = NULL;
	struct fault fault;

	ck_assert_int_eq(putenv(entry), 0);
	ASSERT_OK(parse("{'a': {'env': 'SHARED_KEY', " ENDPOINTS "}, 'b': {'env': 'SHARED_KEY', " ENDPOINTS
			"}, 'c': {'env': 'UNSET_KEY', " ENDPOINTS "}}",
			&config, &fault),
		  &fault);
	ASSERT_OK(credentials_take_environment(config->credentials, &fault), &fault);
	ck_assert_ptr_null(getenv("SHARED_KEY"));
	ck_assert_ptr_null(memmem(entry, sizeof(entry), "unter", 5));
	assert_json(credentials_plan(config->credentials, held),
		    "{'b':{'env':'SHARED_KEY','endpoints':['api.test'],'secret':'hunter2'},"
		    "'c':{'env':'UNSET_KEY','endpoints':['api.test'],"
		    "'flaw':'the daemon was started without the variable UNSET_KEY'}}");
	ck_assert_pstr_eq(credentials_find_secret(config->credentials, "token: hunter2"), "a");
	ck_assert_pstr_eq(credentials_find_secret(config->credentials, "token: hunter"), NULL);
}
END_TEST

#define BYTES(text) text, sizeof(text) - 1

static const struct {
	const char *data;
	size_t size;
	const char *secret, *message;
} secrets[] = {
	{ BYTES("a b"), "a b", NULL },
	{ BYTES("key\n"), "key", NULL },
	{ BYTES("\xef\xbb\xbfkey\r\n\r\n"), "key", NULL },
	{ BYTES("cl\xc3\xa9"), "cl\xc3\xa9", NULL },
	{ BYTES(""), NULL, "empty" },
	{ BYTES("\xef\xbb\xbf\n"), NULL, "empty" },
	{ BYTES("key\r\nHost: x"), NULL, "second line" },
	{ BYTES("\xff\xfek\0e\0y\0"), NULL, "control character" },
	{ BYTES("key\x7f"), NULL, "control character" },
	{ BYTES("key \r\n"), NULL, "space" },
};

START_TEST(reads_secrets_as_they_are_saved)
{
	AUTO(free) char *secret = NULL;
	struct fault fault = { 0 };

	secret_parse(secrets[_i].data, secrets[_i].size, &secret, &fault);
	ck_assert_pstr_eq(secret, secrets[_i].secret);
	ck_assert_msg(secret || strstr(fault.text, secrets[_i].message), "%s", fault.text);
}
END_TEST

START_TEST(refuses_odd_and_large_files)
{
	static char text[4 * SECRET_SIZE_MAX];
	AUTO(free) char *secret = NULL;
	struct fault fault;

	ck_assert_int_eq(mkfifo("pipe", 0600), 0);
	ck_assert_int_eq(secret_load("pipe", &secret, &fault), -EINVAL);
	ck_assert_int_eq(secret_load("missing", &secret, &fault), -ENOENT);
	unit_write_file("most", memset(text, 'x', SECRET_SIZE_MAX));
	unit_write_file("more", memset(text, 'x', SECRET_SIZE_MAX + 1));
	unit_write_file("huge", memset(text, 'x', sizeof(text) - 1));
	ck_assert_int_eq(secret_load("more", &secret, &fault), -EFBIG);
	ck_assert_int_eq(secret_load("huge", &secret, &fault), -EFBIG);
	ASSERT_OK(secret_load("most", &secret, &fault), &fault);
}
END_TEST

/* As Kubernetes does it, with a link from elsewhere to the file. */
static void make_volume(void)
{
	ck_assert(!mkdir("volume", 0700) && !mkdir("volume/..1", 0700) && !mkdir("etc", 0700));
	unit_write_file("volume/..1/token", "first");
	unit_write_file("other", "other");
	ck_assert(!symlink("..1", "volume/..data") && !symlink("..data/token", "volume/token") &&
		  !symlink("../volume/token", "etc/token"));
}

static bool reads_when_confined(const char *path)
{
	AUTO(landlock_close) struct landlock landlock = { .fd = -1 };
	AUTO(free) char *secret = NULL;
	struct fault fault;

	if (landlock_abi() >= 2 &&
	    (landlock_open(&landlock) < 0 || secret_allow(path, &landlock) < 0 ||
	     secret_allow("/no/such/folder/token", &landlock) < 0 || landlock_enforce(&landlock) < 0 ||
	     secret_load("other", &secret, &fault) != -EACCES))
		return false;
	return !raise(SIGSTOP) && secret_load(path, &secret, &fault) == 0 && !strcmp(secret, "second");
}

START_TEST(a_confined_reader_follows_a_rotation)
{
	char path[512];
	int status = 0;
	pid_t child;

	make_volume();
	snprintf(path, sizeof(path), "%s/etc/token", unit_dir());
	child = fork();
	if (child == 0)
		_exit(!reads_when_confined(path));
	ck_assert(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
	ck_assert_int_eq(mkdir("volume/..2", 0700), 0);
	unit_write_file("volume/..2/token", "second");
	ck_assert(!symlink("..2", "volume/..new") && !rename("volume/..new", "volume/..data"));
	ck_assert(!kill(child, SIGCONT) && waitpid(child, &status, 0) == child);
	ck_assert_int_eq(status, 0);
}
END_TEST

START_TEST(hides_a_whole_volume_or_one_file)
{
	AUTO(free) char *volume = NULL, *file = NULL;

	make_volume();
	volume = secret_hiding_place("etc/token");
	file = secret_hiding_place("etc/../other");
	ck_assert_str_eq(strrchr(volume, '/'), "/volume");
	ck_assert_str_eq(strrchr(file, '/'), "/other");
	ck_assert_ptr_null(secret_hiding_place("missing"));
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, refuses_with_line_and_cause, 0, COUNT_OF(refusals));
	tcase_add_test(tests, a_job_gets_only_what_it_holds);
	tcase_add_test(tests, secrets_leave_the_environment);
	tcase_add_loop_test(tests, reads_secrets_as_they_are_saved, 0, COUNT_OF(secrets));
	tcase_add_test(tests, refuses_odd_and_large_files);
	tcase_add_test(tests, a_confined_reader_follows_a_rotation);
	tcase_add_test(tests, hides_a_whole_volume_or_one_file);
}
