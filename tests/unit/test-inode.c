#include <fcntl.h>
#include <sys/stat.h>

#include "fs/view/inodes/fd-cache.h"
#include "tests/unit/unit.h"

/* As in a server, they last until the process ends. */
static struct fd_cache *fds;
static struct inodes *inodes;

static struct inode *root_make(void)
{
	fds = fd_cache_new(2);
	inodes = inodes_new(fds);
	return inodes_get(inodes, 1);
}

static struct inode *remember(struct inode *dir, const char *name, uint64_t ino, mode_t type)
{
	return inodes_remember(inodes, dir, name, &(struct place){ 0 },
			       &(struct identity){ .ino = ino, .type = type });
}

static const struct {
	const char *reason;
	struct identity second;
	uint64_t zone;
	bool removed, same;
} sightings[] = {
	{ "a hard link", { 1, 5, 9, S_IFREG }, 0, false, true },
	{ "no creation time", { 1, 5, 0, S_IFREG }, 0, false, true },
	{ "the number reused later", { 1, 5, 10, S_IFREG }, 0, false, false },
	{ "the number reused at once, after our own unlink", { 1, 5, 9, S_IFREG }, 0, true, false },
	{ "the number reused for another type", { 1, 5, 9, S_IFLNK }, 0, false, false },
	{ "another device", { 2, 5, 9, S_IFREG }, 0, false, false },
	{ "the same file under another route", { 1, 5, 9, S_IFREG }, 7, false, false },
};

START_TEST(one_inode_for_one_inode)
{
	struct inode *root = root_make(), *first, *second;

	first = inodes_remember(inodes, root, "a", &(struct place){ 0 },
				&(struct identity){ 1, 5, 9, S_IFREG });
	if (sightings[_i].removed)
		inodes_unlink(inodes, root, "a", true);
	second = inodes_remember(inodes, root, "b", &(struct place){ .zone = sightings[_i].zone },
				 &sightings[_i].second);
	ck_assert_msg((first == second) == sightings[_i].same, "%s", sightings[_i].reason);
}
END_TEST

START_TEST(a_folder_lives_while_a_name_inside_it_does)
{
	struct inode *root = root_make(), *dir = remember(root, "d", 2, S_IFDIR);
	struct inode *file = remember(dir, "f", 3, S_IFREG);
	AUTO(free) char *path = NULL;

	inodes_forget(inodes, dir, 1);
	inodes_rename(inodes, root, "d", root, "e", false);
	ck_assert_int_eq(inodes_path(inodes, dir, "f", &path), 0);
	ck_assert_str_eq(path, "e/f");
	inodes_forget(inodes, file, 1);
	ck_assert_ptr_null(inodes_find(inodes, root, "e"));
}
END_TEST

START_TEST(names_form_no_cycle)
{
	struct inode *outer = remember(root_make(), "a", 2, S_IFDIR),
		     *inner = remember(outer, "b", 3, S_IFDIR);
	struct inode *again = remember(inner, "a", 2, S_IFDIR);
	AUTO(free) char *path = NULL;

	ck_assert_ptr_ne(again, outer);
	ck_assert_int_eq(inodes_path(inodes, again, "f", &path), 0);
	ck_assert_str_eq(path, "a/b/a/f");
}
END_TEST

START_TEST(an_evicted_descriptor_lasts_until_its_user_is_done)
{
	struct inode *root = root_make(), *dirs[3];
	struct pin *pins[3];
	int oldest;

	for (int i = 0; i < 3; i++) {
		dirs[i] = remember(root, (char[]){ 'a' + i, 0 }, 2 + i, S_IFDIR);
		pins[i] = pin_new(open(".", O_PATH));
		fd_cache_add(fds, dirs[i], pins[i]);
	}
	oldest = pins[0]->fd;
	ck_assert(!fd_cache_get(fds, dirs[0]) && fd_cache_get(fds, dirs[1]) == pins[1]);
	ck_assert_int_ge(fcntl(oldest, F_GETFD), 0);
	pin_put(pins[0]);
	ck_assert_int_eq(fcntl(oldest, F_GETFD), -1);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, one_inode_for_one_inode, 0, COUNT_OF(sightings));
	tcase_add_test(tests, a_folder_lives_while_a_name_inside_it_does);
	tcase_add_test(tests, names_form_no_cycle);
	tcase_add_test(tests, an_evicted_descriptor_lasts_until_its_user_is_done);
}
