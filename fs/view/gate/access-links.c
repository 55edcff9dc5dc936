/*
 * A file may have a denied name that nobody has looked up. So when one with more links than we know is
 * judged, the context is searched, as far as any rule can still match, for covered files that have several.
 */
#include <fcntl.h>

#include "base/clock.h"
#include "base/dir.h"
#include "base/guard.h"
#include "fs/view/gate/access.h"

#define SEARCH_ENTRIES_MAX 200000
#define SEARCH_DEPTH_MAX 32
/* A result is used for this many times as long as it took. */
#define SEARCH_RATION 50

static struct {
	pthread_mutex_t lock;
	struct table files; /* a file map, of what is denied */
	unsigned generation;
	int64_t until_us;
	size_t entries_left;
} found = { .lock = PTHREAD_MUTEX_INITIALIZER };

static int linked_add(const struct stat *st, unsigned denied)
{
	unsigned *flags = file_map_add(&found.files, st->st_dev, st->st_ino);

	if (!flags)
		return -ENOMEM;
	*flags |= denied;
	return 0;
}

/* Fills in each rule's state at name, and what is denied there. False if no rule can match beneath. */
static bool states_step(const struct rules *rules, const uint64_t *above, const char *name, uint64_t *ret,
			unsigned *ret_denied)
{
	bool is_alive = false;

	*ret_denied = 0;
	for (size_t i = 0; i < rules->count; i++) {
		const struct rule *rule = &rules->items[i];

		ret[i] = above[i] ? rule_step(rule, above[i], name) : 0;
		is_alive |= ret[i] != 0;
		if (ret[i] == RULE_COVERED)
			*ret_denied |= rule->denies;
	}
	return is_alive;
}

/* What can't be read is passed over. states has room for a row at each depth. */
// NOLINTNEXTLINE(misc-no-recursion): SEARCH_DEPTH_MAX bounds it
static int folder_search(const struct rules *rules, int dir_fd, const char *name, uint64_t *states,
			 unsigned depth)
{
	AUTO(closedir) DIR *stream = dir_open_beneath(dir_fd, name);
	uint64_t *next = states + rules->count;
	struct dirent *entry;
	int r = 0;

	while (stream && r == 0 && found.entries_left && dir_next(stream, &entry) > 0) {
		const char *child = entry->d_name;
		unsigned denied;
		struct stat st;

		found.entries_left--;
		if (!states_step(rules, states, child, next, &denied))
			continue;
		if (denied && fstatat(dirfd(stream), child, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
		    S_ISREG(st.st_mode) && st.st_nlink > 1)
			r = linked_add(&st, denied);
		else if ((entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) && depth < SEARCH_DEPTH_MAX)
			r = folder_search(rules, dirfd(stream), child, next, depth + 1);
	}
	return r;
}

static int context_search(const struct view *view)
{
	const struct rules *rules = actor_rules(view);
	AUTO(free) uint64_t *states = calloc(rules->count * (SEARCH_DEPTH_MAX + 2), sizeof(*states));
	int64_t started_us = clock_steady_us();
	int r;

	if (!states)
		return -ENOMEM;
	/* Deleting one name does nothing to another. */
	for (size_t i = 0; i < rules->count; i++)
		if (rules->items[i].denies != DENY_DELETE)
			states[i] = rule_state(&rules->items[i], view->context->id);
	file_map_clear(&found.files);
	found.entries_left = SEARCH_ENTRIES_MAX;
	r = folder_search(rules, view->context->fd, ".", states, 0);
	found.generation = r < 0 ? 0 : rules->generation;
	found.until_us = started_us + (clock_steady_us() - started_us) * SEARCH_RATION;
	return r;
}

int access_denied_by_links(const struct view *view, const struct inode *inode)
{
	GUARD(&found.lock);
	bool is_current =
		found.generation == actor_rules(view)->generation && clock_steady_us() < found.until_us;
	int r = is_current ? 0 : context_search(view);
	const unsigned *denied = file_map_find(&found.files, inode->identity.dev, inode->identity.ino);

	return r < 0 || !denied ? r : (int)*denied;
}
