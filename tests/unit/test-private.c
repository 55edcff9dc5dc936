/* The parsers that read what a job has put in its private copy. */
#include <fcntl.h>
#include <zlib.h>

#include "base/io.h"
#include "tests/unit/unit.h"
#include "worktree/objects/lfs.h"
#include "worktree/objects/verify.h"
#include "worktree/publish/exchange.h"

#define HEX "0123456789abcdef0123456789abcdef01234567"
#define RAW "\0rrrrrrrrrrrrrrrrrrrr"
#define PERSON "A <a@example.org> 1 +0000\n"
#define PEOPLE "author " PERSON "committer " PERSON
#define BYTES(text) text, sizeof(text) - 1

static const struct {
	const char *reason, *name;
	bool is_valid;
} ref_names[] = {
	{ "plain", "refs/heads/a/b", true },
	{ "git allows any byte above ASCII", "refs/heads/\xff", true },
	{ "it would leave refs", "refs/../config", false },
	{ "outside refs", "config", false },
	{ "a folder named like a lock", "refs/heads/a.lock/b", false },
	{ "it would forge a line of the record", "refs/heads/a\nb", false },
	{ "an empty part", "refs/heads//a", false },
	{ "reflog syntax", "refs/heads/a@{1}", false },
};

START_TEST(ref_name)
{
	ck_assert_msg(ref_name_is_valid(ref_names[_i].name) == ref_names[_i].is_valid, "%s",
		      ref_names[_i].reason);
}
END_TEST

static const struct {
	const char *reason, *text, *value;
} ref_values[] = {
	{ "as git writes it", HEX "\n", HEX },
	{ "upper case and CRLF", "0123456789ABCDEF0123456789ABCDEF01234567\r\n", HEX },
	{ "symbolic", "ref:  refs/heads/a\n", "ref: refs/heads/a" },
	{ "a way out", "ref: ../../HEAD\n", REF_BROKEN },
	{ "git ignores what follows a space", HEX " note\n", HEX },
	{ "empty", "", REF_BROKEN },
	{ "the null id", "0000000000000000000000000000000000000000", REF_BROKEN },
};

START_TEST(ref_value)
{
	char value[REF_VALUE_SIZE];

	ref_parse(ref_values[_i].text, strlen(ref_values[_i].text), value);
	ck_assert_msg(text_equal(value, ref_values[_i].value), "%s: %s", ref_values[_i].reason, value);
}
END_TEST

static const struct {
	const char *reason, *text;
	size_t size;
	git_object_t type;
	int links; /* -1: refused */
} objects[] = {
	{ "a commit", BYTES("tree " HEX "\nparent " HEX "\n" PEOPLE "\nm"), GIT_OBJECT_COMMIT, 2 },
	{ "no committer", BYTES("tree " HEX "\nauthor " PERSON "\nm"), GIT_OBJECT_COMMIT, -1 },
	{ "a bad zone", BYTES("tree " HEX "\nauthor A <a> 1 0\ncommitter " PERSON), GIT_OBJECT_COMMIT, -1 },
	{ "a NUL", BYTES("tree " HEX "\n" PEOPLE "\n\0"), GIT_OBJECT_COMMIT, -1 },
	{ "a tag", BYTES("object " HEX "\ntype blob\ntag v\ntagger " PERSON "\nm"), GIT_OBJECT_TAG, 1 },
	{ "an unknown type", BYTES("object " HEX "\ntype x\ntag v\n\nm"), GIT_OBJECT_TAG, -1 },
	{ "a folder sorts as a/", BYTES("100644 a.c" RAW "40000 a" RAW), GIT_OBJECT_TREE, 2 },
	{ "a submodule is not followed", BYTES("160000 a" RAW), GIT_OBJECT_TREE, 0 },
	{ "near .git", BYTES("100644 .gitignore" RAW "40000 git~2" RAW), GIT_OBJECT_TREE, 2 },
	{ "a link and a folder of one name", BYTES("120000 a" RAW "100644 a.c" RAW "40000 a" RAW),
	  GIT_OBJECT_TREE, -1 },
	{ "out of order", BYTES("100644 b" RAW "100644 a" RAW), GIT_OBJECT_TREE, -1 },
	{ "the parent folder", BYTES("40000 .." RAW), GIT_OBJECT_TREE, -1 },
	{ ".git on NTFS", BYTES("40000 a\\.GIT ." RAW), GIT_OBJECT_TREE, -1 },
	{ ".git on HFS+", BYTES("40000 .g\xe2\x80\x8cit" RAW), GIT_OBJECT_TREE, -1 },
	{ ".gitmodules as a link", BYTES("120000 .gitmodules" RAW), GIT_OBJECT_TREE, -1 },
	{ "cut short", BYTES("100644 a\0rrr"), GIT_OBJECT_TREE, -1 },
};

static int count_link(const struct object_link *link, void *data, struct fault *fault)
{
	(void)fault;
	ck_assert(!link->name || verify_name(link->name));
	++*(int *)data;
	return 0;
}

START_TEST(object_form)
{
	struct object object = { objects[_i].type, (char *)objects[_i].text, objects[_i].size };
	struct fault fault = { 0 };
	int links = 0;

	if (verify_object(&object, count_link, &links, &fault) < 0)
		links = -1;
	ck_assert_msg(links == objects[_i].links, "%s: %d %s", objects[_i].reason, links, fault.text);
}
END_TEST

static const struct {
	const char *reason, *text;
	bool is_accepted;
} modules[] = {
	{ "plain", "[submodule \"a\"]\npath = a\nurl = https://u@example.org/a\n", true },
	{ "relative", "[submodule \"a\"]\nurl = ../../a.git\n", true },
	{ "a name that climbs", "[submodule \"../a\"]\npath = a\n", false },
	{ "a command", "[submodule \"a\"]\nupdate = !true\n", false },
	{ "no host", "[submodule \"a\"]\nurl = https:///a\n", false },
	{ "an include", "[Include]\npath = a\n", false },
};

START_TEST(submodules)
{
	struct object blob = { GIT_OBJECT_BLOB, (char *)modules[_i].text, strlen(modules[_i].text) };
	struct fault fault = { 0 };

	git_libgit2_init();
	ck_assert_msg((verify_content(".gitmodules", &blob, &fault) == 0) == modules[_i].is_accepted,
		      "%s: %s", modules[_i].reason, fault.text);
	git_libgit2_shutdown();
}
END_TEST

static const struct {
	const char *reason, *text;
	size_t size;
	int result;
} loose[] = {
	{ "sound", BYTES("blob 2\0hi"), 0 },
	{ "longer than it says", BYTES("blob 1\0hi"), -EBADMSG },
	{ "shorter than it says", BYTES("blob 3\0hi"), -EBADMSG },
	{ "past the limit", BYTES("blob 99999999999999999999999\0"), -EFBIG },
	{ "a delta is never loose", BYTES("REF_DELTA 0\0"), -EBADMSG },
};

START_TEST(loose_object)
{
	AUTO(close) int fd = open("object", O_RDWR | O_CREAT, 0600);
	AUTO(object_clear) struct object object = { 0 };
	unsigned char packed[128];
	uLongf size = sizeof(packed);

	ck_assert_int_eq(compress(packed, &size, (const Bytef *)loose[_i].text, loose[_i].size), Z_OK);
	ck_assert_int_ge(io_write_all(fd, packed, size), 0);
	ck_assert_msg(unpack_loose(fd, 100, &object) == loose[_i].result, "%s", loose[_i].reason);
}
END_TEST

#define LFS_HEX HEX "89abcdef0123456789abcdef"
#define LFS_VERSION "version https://git-lfs.github.com/spec/v1"
#define LFS_POINTER LFS_VERSION "\noid sha256:" LFS_HEX "\nsize 12\n"

static const struct {
	const char *reason, *text;
	bool is_pointer;
} pointers[] = {
	{ "as Git LFS writes it", LFS_POINTER, true },
	{ "CRLF", LFS_VERSION "\r\noid sha256:" LFS_HEX "\r\nsize 12\r\n", true },
	{ "an extension", LFS_VERSION "\next-0-a sha256:00\noid sha256:" LFS_HEX "\nsize 12\n", true },
	{ "a text about pointers", "see\n" LFS_POINTER, false },
	{ "a path for a hash", LFS_VERSION "\noid sha256:../" LFS_HEX "\nsize 12\n", false },
	{ "a negative size", LFS_VERSION "\noid sha256:" LFS_HEX "\nsize -12\n", false },
	{ "too large a size", LFS_VERSION "\noid sha256:" LFS_HEX "\nsize 9999999999999999999\n", false },
};

START_TEST(lfs_pointer)
{
	struct object blob = { GIT_OBJECT_BLOB, (char *)pointers[_i].text, strlen(pointers[_i].text) };
	struct lfs_pointer pointer;
	bool is_pointer = lfs_parse(&blob, &pointer);

	ck_assert_msg(is_pointer == pointers[_i].is_pointer, "%s", pointers[_i].reason);
	ck_assert(!is_pointer || (text_equal(pointer.hex, LFS_HEX) && pointer.size == 12));
}
END_TEST

static char *mutate(uint64_t *state, const char *text, size_t size)
{
	char *copy = calloc(1, size + 1);

	ck_assert_ptr_nonnull(copy);
	memcpy(copy, text, size);
	copy[unit_random(state, size)] = (char)unit_random(state, 256);
	return copy;
}

/* Whatever is accepted with one byte changed is still within the rules. */
START_TEST(mutations)
{
	static const char delta[] = "\x0a\x06\x91\x02\x04\x02xy", packed[] = HEX " refs/heads/a\n^" HEX "\n";
	static const char lines[] = "given\trefs/heads/a\t" HEX "\n";
	const struct object source = { GIT_OBJECT_BLOB, "0123456789", 10 };
	uint64_t state = 1;

	for (int round = 0; round < 3000; round++) {
		size_t row = round % COUNT_OF(objects);
		AUTO(object_clear)
		struct object object = { objects[row].type,
					 mutate(&state, objects[row].text, objects[row].size),
					 objects[row].size };
		AUTO(object_clear)
		struct object changed = { .data = mutate(&state, BYTES(delta)), .size = sizeof(delta) - 1 };
		AUTO(object_clear) struct object made = { 0 };
		AUTO(free) char *text = mutate(&state, BYTES(packed)), *other = mutate(&state, BYTES(lines));
		AUTO(json_decref) json_t *map = json_object();
		AUTO(record_clear) struct record record = { 0 };
		struct fault fault;
		const char *name;
		json_t *value;
		int links = 0;

		verify_object(&object, count_link, &links, &fault);
		if (unpack_delta(&source, &changed, 100, &made) == 0)
			ck_assert_uint_eq(made.size, 6);
		refs_parse_packed(text, sizeof(packed) - 1, "refs/", map);
		json_object_foreach (map, name, value)
			ck_assert(ref_is_direct(json_string_value(value)) == ref_name_is_valid(name));
		ck_assert_int_eq(record_init(&record), 0);
		record_parse(other, sizeof(lines) - 1, &record);
		json_object_foreach (record.tables[TABLE_GIVEN], name, value)
			ck_assert(ref_is_direct(json_string_value(value)));
	}
}
END_TEST

START_TEST(mutated_pointers_and_reflogs)
{
	static const char entry[] = "0000000000000000000000000000000000000000 " HEX " " PERSON;
	char old[REF_VALUE_SIZE], value[REF_VALUE_SIZE];
	struct lfs_pointer pointer;
	uint64_t state = 1;

	ck_assert(reflog_parse(BYTES(entry), old, value) && !*old && text_equal(value, HEX));
	for (int round = 0; round < 3000; round++) {
		AUTO(free)
		char *text = mutate(&state, BYTES(LFS_POINTER)), *line = mutate(&state, BYTES(entry));

		if (lfs_parse(&(struct object){ GIT_OBJECT_BLOB, text, sizeof(LFS_POINTER) - 1 }, &pointer))
			ck_assert(strspn(pointer.hex, "0123456789abcdef") == LFS_HEX_SIZE &&
				  pointer.size >= 0);
		if (reflog_parse(line, unit_random(&state, sizeof(entry)), old, value))
			ck_assert((!*old || ref_is_direct(old)) && ref_is_direct(value));
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, ref_name, 0, COUNT_OF(ref_names));
	tcase_add_loop_test(tests, ref_value, 0, COUNT_OF(ref_values));
	tcase_add_loop_test(tests, object_form, 0, COUNT_OF(objects));
	tcase_add_loop_test(tests, submodules, 0, COUNT_OF(modules));
	tcase_add_loop_test(tests, loose_object, 0, COUNT_OF(loose));
	tcase_add_loop_test(tests, lfs_pointer, 0, COUNT_OF(pointers));
	tcase_add_test(tests, mutations);
	tcase_add_test(tests, mutated_pointers_and_reflogs);
}
