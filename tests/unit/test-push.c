#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

#include "sched/proxy/push-wire.h"
#include "tests/unit/unit.h"

#define A "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"
#define UPDATE(name) A " " A " refs/heads/" name
#define SIGNED "push-cert~ report-status|certificate version 0.1\n|\n|"
#define COMMITS 24

/* "|" ends a packet, an empty one is a flush, "~" is a NUL, and what is left follows as it is. */
static const struct {
	const char *body, *refs; /* NULL: refused */
	const char *reason;
} bodies[] = {
	{ "|", "", "the probe" },
	{ "|" UPDATE("a") "||", NULL, "commands after the end" },
	{ "shallow " A "\n|" UPDATE("a") "~ atomic|" UPDATE("b") "\n||PACK", "ab", "shallow, and two refs" },
	{ UPDATE("a") "~ push-options||" UPDATE("b") "||PACK", "a", "an option is no command" },
	{ SIGNED UPDATE("a") "\n|-----BEGIN\n|" UPDATE("b") "\n|push-cert-end\n||", "ab",
	  "also in a signature" },
	{ SIGNED "a|" UPDATE("a") "\n|push-cert-end\n||", NULL, "a signed line in two packets" },
	{ SIGNED "x\n" UPDATE("a") "\n|push-cert-end\n||", NULL, "two signed lines in a packet" },
	{ SIGNED UPDATE("a") "\n||", NULL, "a certificate with no end" },
	{ SIGNED "A" UPDATE("a") "\n|push-cert-end\n||", NULL, "nearly a command" },
	{ UPDATE("a") "|", NULL, "no flush" },
	{ UPDATE("a") "|0001", NULL, "a delimiter" },
	{ UPDATE("a/../main") "||", NULL, "a name that climbs" },
	{ UPDATE("a main") "||", NULL, "a space" },
	{ A " " A " HEAD||", NULL, "outside refs" },
	{ A " a||", NULL, "too short" },
};

START_TEST(reads_commands)
{
	AUTO(push_clear) struct push push = { 0 };
	const char *text = bodies[_i].body, *flaw;
	char body[1024], *end = body, refs[8] = "";

	for (const char *bar; (bar = strchr(text, '|')); text = bar + 1)
		end += snprintf(end, 256, "%04x%.*s", bar > text ? (int)(bar - text) + 4 : 0,
				(int)(bar - text), text);
	end = stpcpy(end, text);
	for (char *c = body; c < end; c++)
		if (*c == '~')
			*c = 0;
	flaw = push_parse(&push, body, end - body);
	ck_assert_msg(!flaw == !!bodies[_i].refs, "%s: %s", bodies[_i].reason, flaw ?: "passed");
	if (flaw)
		return;
	for (size_t i = 0; i < push.count; i++)
		refs[i] = push.updates[i].ref[strlen("refs/heads/")];
	ck_assert_str_eq(refs, bodies[_i].refs);
	ck_assert_int_eq(push.pack_size, strlen(text));
}
END_TEST

struct history {
	unsigned char pack[16384], raw[COMMITS][SHA_DIGEST_LENGTH];
	char ids[COMMITS][COMMIT_ID_SIZE];
	size_t size, last_offset, last_size;
	uint32_t ancestors[COMMITS]; /* a bit for each, itself included */
};

/* Whole, or as either kind of delta that copies "tree " from the commit before. */
static void history_pack(struct history *history, unsigned index, const char *text, size_t size,
			 unsigned type)
{
	unsigned char delta[512] = { 0x80 | (history->last_size & 127),
				     history->last_size >> 7,
				     0x80 | (size & 127),
				     size >> 7,
				     0x90,
				     5 };
	unsigned char *at = history->pack + history->size;
	size_t stored = type == 1 ? size : 6, distance = history->size - history->last_offset;
	uLongf room = 600;

	for (size_t i = 5; type != 1 && i < size; i++) {
		delta[stored++] = 1;
		delta[stored++] = text[i];
	}
	*at++ = 0x80 | type << 4 | (stored & 15);
	*at++ = stored >> 4;
	if (type == 6 && distance > 127)
		*at++ = 0x80 | ((distance >> 7) - 1);
	if (type == 6)
		*at++ = distance & 127;
	if (type == 7)
		at = mempcpy(at, history->raw[index - 1], SHA_DIGEST_LENGTH);
	ck_assert_int_eq(compress(at, &room, type == 1 ? (const void *)text : delta, stored), Z_OK);
	history->last_offset = history->size;
	history->last_size = size;
	history->size = at + room - history->pack;
}

/* Each message names the commit before as a parent, which it is not. */
static void history_add(struct history *history, unsigned index, uint64_t *seed)
{
	static const unsigned types[] = { 1, 6, 7 };
	char text[256], whole[300], *end = stpcpy(text, "tree " A "\n");
	int header;

	history->ancestors[index] = 1U << index;
	for (unsigned left = index ? unit_random(seed, 3) : 0; left > 0; left--) {
		unsigned parent = unit_random(seed, index);

		end += snprintf(end, 50, "parent %.40s\n", history->ids[parent]);
		history->ancestors[index] |= history->ancestors[parent];
	}
	end += snprintf(end, 70, "author %u\nparent %.40s\n", index, index ? history->ids[index - 1] : A);
	header = snprintf(whole, sizeof(whole), "commit %td", end - text) + 1;
	memcpy(whole + header, text, end - text);
	SHA1((unsigned char *)whole, header + (end - text), history->raw[index]);
	for (size_t i = 0; i < SHA_DIGEST_LENGTH; i++)
		snprintf(history->ids[index] + 2 * i, 3, "%02x", history->raw[index][i]);
	history_pack(history, index, text, end - text, index ? types[unit_random(seed, 3)] : 1);
}

/* A whole pack shows exactly the true descents. One that is damaged or cut off shows no others. */
START_TEST(finds_true_descents_and_no_others)
{
	struct history history = { .pack = { 'P', 'A', 'C', 'K', 0, 0, 0, 2, 0, 0, 0, COMMITS }, .size = 12 };
	uint64_t seed = _i + 1;

	for (unsigned i = 0; i < COMMITS; i++)
		history_add(&history, i, &seed);
	for (unsigned round = 0; round < 20; round++) {
		AUTO(commits_clear) struct commits commits = { .id_length = 40 };
		size_t size = history.size - (round % 2 ? unit_random(&seed, history.size) : 0);
		struct commits_edge edge;

		ck_assert(commits_read_pack(&commits, history.pack, size) || round > 0);
		for (unsigned i = 0; i < COMMITS * COMMITS; i++) {
			bool is_true = history.ancestors[i / COMMITS] >> i % COMMITS & 1;
			bool is_found = commits_lead_to(&commits, history.ids[i / COMMITS],
							history.ids[i % COMMITS], &edge);

			if (is_found != is_true && (is_found || round == 0))
				ck_abort_msg("round %u, pair %u", round, i);
		}
		history.pack[unit_random(&seed, history.size)] ^= round % 2 << unit_random(&seed, 8);
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, reads_commands, 0, COUNT_OF(bodies));
	tcase_add_loop_test(tests, finds_true_descents_and_no_others, 0, 20);
}
