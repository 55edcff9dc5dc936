#include <stdio.h>
#include <string.h>

#include "tests/unit/unit.h"
#include "worktree/common/scrub.h"

struct row {
	const char *reason, *given, *expected;
};

static const struct row urls[] = {
	{ "nothing to take", "https://example.org:8443/a.git", "https://example.org:8443/a.git" },
	{ "user and password", "https://me:secret@example.org/a", "https://example.org/a" },
	{ "a token as the user", "https://secret@example.org/a", "https://example.org/a" },
	{ "a scheme in capitals", "HTTPS://secret@example.org", "HTTPS://example.org" },
	{ "a query", "https://example.org/a?token=secret", "https://example.org/a" },
	{ "a fragment", "https://example.org/a#secret", "https://example.org/a" },
	{ "an @ in the password", "https://me:sec@ret@example.org/a", "https://example.org/a" },
	{ "a slash in the password", "https://me:sec/ret@example.org/a", "https://example.org/a" },
	{ "a slash in the token", "https://sec/ret@example.org/a", "https://example.org/a" },
	{ "a password or a query: no telling", "https://me:sec?ret@example.org/a", "https://" },
	{ "an @ that starts a folder's name", "https://example.org/@team/a", "https://example.org/@team/a" },
	{ "an IPv6 host", "ssh://me@[::1]:22/a", "ssh://[::1]:22/a" },
	{ "no host", "file:///srv/a@b", "file:///srv/a@b" },
	{ "scp's form names only a user", "git@example.org:a.git", "git@example.org:a.git" },
	{ "a password in scp's form", "me:secret@example.org:a.git", "example.org:a.git" },
	{ "a remote helper", "ext::curl -H secret", "ext::" },
	{ "a path", "/srv/a:b@c?d", "/srv/a:b@c?d" },
	{ "empty", "", "" },
};

static const struct row texts[] = {
	{ "no URL", "failed: a@b", "failed: a@b" },
	{ "quotes stay", "bad URL 'https://me:secret@h/a?secret': no", "bad URL 'https://h/a': no" },
	{ "two", "http://secret@a to http://secret@b", "http://a to http://b" },
	{ "cut short", "see https://", "see https://" },
};

START_TEST(scrubs_a_url)
{
	AUTO(free) char *clean = scrub_url(urls[_i].given);

	ck_assert_msg(!strcmp(clean, urls[_i].expected), "%s: %s", urls[_i].reason, clean);
}

START_TEST(scrubs_a_text)
{
	AUTO(free) char *clean = scrub_text(texts[_i].given);

	ck_assert_msg(!strcmp(clean, texts[_i].expected), "%s: %s", texts[_i].reason, clean);
}

/* Only the secret has an X. */
START_TEST(no_secret_survives)
{
	static const char alphabet[] = "XXX1:/?#@%'\",.";
	uint64_t seed = 4;

	for (int round = 0; round < 20000; round++) {
		AUTO(free) char *clean_url = NULL, *clean_text = NULL;
		char secret[12] = { 0 }, url[80], text[100];

		for (unsigned i = 0, size = unit_random(&seed, sizeof(secret)); i < size; i++)
			secret[i] = alphabet[unit_random(&seed, sizeof(alphabet) - 1)];
		if (round % 2)
			snprintf(url, sizeof(url), "https://me:%s@example.org/a", secret);
		else
			snprintf(url, sizeof(url), "https://example.org/a?key=%s", secret);
		snprintf(text, sizeof(text), "can't open '%s': no", url);
		clean_url = scrub_url(url);
		clean_text = scrub_text(text);
		if (strchr(clean_url, 'X') || strchr(clean_text, 'X'))
			ck_abort_msg("%s gives %s and %s", url, clean_url, clean_text);
	}
}

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, scrubs_a_url, 0, COUNT_OF(urls));
	tcase_add_loop_test(tests, scrubs_a_text, 0, COUNT_OF(texts));
	tcase_add_test(tests, no_secret_survives);
}
