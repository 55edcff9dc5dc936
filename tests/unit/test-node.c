#include <fcntl.h>
#include <sys/stat.h>

#include "fs/view/fd_cache.h"
#include "tests/unit/unit.h"

/* As in a server, they last until the process ends. */
static struct fd_cache *fds;
static struct nodes *nodes;

static struct node *root_make(void)
{
	fds = fd_cache_new(2);
	nodes = nodes_new(fds);
	return nodes_get(nodes, 1);
}

static struct node *remember(struct node *dir, const char *name, uint64_t ino, mode_t type)
{
	return nodes_remember(nodes, dir, name, &(struct place){ 0 },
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

START_TEST(one_node_for_one_inode)
{
	struct node *root = root_make(), *first, *second;

	first = nodes_remember(nodes, root, "a", &(struct place){ 0 },
			       &(struct identity){ 1, 5, 9, S_IFREG });
	if (sightings[_i].removed)
		nodes_unlink(nodes, root, "a", true);
	second = nodes_remember(nodes, root, "b", &(struct place){ .zone = sightings[_i].zone },
				&sightings[_i].second);
	ck_assert_msg((first == second) == sightings[_i].same, "%s", sightings[_i].reason);
}
END_TEST

START_TEST(a_folder_lives_while_a_name_inside_it_does)
{
	struct node *root = root_make(), *dir = remember(root, "d", 2, S_IFDIR);
	struct node *file = remember(dir, "f", 3, S_IFREG);
	AUTO(free) char *path = NULL;

	nodes_forget(nodes, dir, 1);
	nodes_rename(nodes, root, "d", root, "e", false);
	ck_assert_int_eq(nodes_path(nodes, dir, "f", &path), 0);
	ck_assert_str_eq(path, "e/f");
	nodes_forget(nodes, file, 1);
	ck_assert_ptr_null(nodes_find(nodes, root, "e"));
}
END_TEST

START_TEST(names_form_no_cycle)
{
	struct node *outer = remember(root_make(), "a", 2, S_IFDIR),
		    *inner = remember(outer, "b", 3, S_IFDIR);
	struct node *again = remember(inner, "a", 2, S_IFDIR);
	AUTO(free) char *path = NULL;

	ck_assert_ptr_ne(again, outer);
	ck_assert_int_eq(nodes_path(nodes, again, "f", &path), 0);
	ck_assert_str_eq(path, "a/b/a/f");
}
END_TEST

START_TEST(an_evicted_descriptor_lasts_until_its_user_is_done)
{
	struct node *root = root_make(), *dirs[3];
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
	tcase_add_loop_test(tests, one_node_for_one_inode, 0, COUNT_OF(sightings));
	tcase_add_test(tests, a_folder_lives_while_a_name_inside_it_does);
	tcase_add_test(tests, names_form_no_cycle);
	tcase_add_test(tests, an_evicted_descriptor_lasts_until_its_user_is_done);
}
