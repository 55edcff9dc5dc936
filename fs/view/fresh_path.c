/* In a view that is not for jobs, checks a path that the kernel trusts against the volume. */
#include "fs/view/follow.h"
#include "fs/view/fresh.h"
#include "fs/view/resolve.h"

/* Keeps looking up all of a file's names from taking quadratic time. */
#define LOOKUP_LINKS_MAX 16

/* Checks the name of start and of each folder above it, as far as no watch vouches for an earlier check. */
static bool chain_is_current(struct view *view, struct node *start)
{
	uint64_t layout = follow_layout(view);
	bool current = true, is_watched = layout != 0, is_done;
	struct node *node = start;
	struct node_name name;

	nodes_hold(view->nodes, node);
	while (!(is_done = place_is_anchor(&node->place) || (layout && node->layout == layout)) && current &&
	       nodes_name(view->nodes, node, 0, &name)) {
		is_watched = is_watched && name.dir->is_watched;
		current = resolve_matches(view, &name, node);
		/* The kernel's retry may come by a hard link elsewhere, and must not fail here again. */
		if (!current)
			nodes_unlink(view->nodes, name.dir, name.text, false);
		nodes_put(view->nodes, node);
		node = name.dir;
	}
	nodes_put(view->nodes, node);
	if (current && is_done && is_watched)
		start->layout = layout;
	return current;
}

/* Checks the newest name of node, and each folder above it. */
static bool path_is_current(struct view *view, struct node *node)
{
	struct node_name name;
	bool current;

	if (!view->volume->is_local || S_ISDIR(node->identity.type))
		return chain_is_current(view, node);
	/* On a local disk, opening a file checks its own name well enough. */
	if (!nodes_name(view->nodes, node, 0, &name))
		return true;
	current = chain_is_current(view, name.dir);
	nodes_put(view->nodes, name.dir);
	return current;
}

/*
 * A request doesn't say by which of a file's names it came, so one that is out of date refuses them all.
 * That name stays, for as long as the kernel may use it, and the retry gets a new node.
 */
static bool names_are_current(struct view *view, struct node *node)
{
	struct node_name name;
	bool current = true;

	for (size_t i = 0; current && nodes_name(view->nodes, node, i, &name); i++) {
		AUTO(pin_put) struct pin *pin = NULL;
		struct backing backing;

		current = path_is_current(view, name.dir) &&
			  resolve_link(view, &name, node, &pin, &backing) != -ESTALE;
		nodes_put(view->nodes, name.dir);
	}
	if (!current)
		nodes_retire(view->nodes, node);
	return current;
}

int fresh_check_path(struct view *view, struct node *node)
{
	struct node_name second;

	if (view->for_jobs)
		return 0;
	if (!nodes_name(view->nodes, node, 1, &second))
		return path_is_current(view, node) ? 0 : -ESTALE;
	nodes_put(view->nodes, second.dir);
	return names_are_current(view, node) ? 0 : -ESTALE;
}

bool fresh_retire_renamed(struct view *view, struct node *node, nlink_t links)
{
	struct node_name second;

	if (view->for_jobs || links > LOOKUP_LINKS_MAX || !nodes_name(view->nodes, node, 1, &second))
		return false;
	nodes_put(view->nodes, second.dir);
	return !names_are_current(view, node);
}

int fresh_resolve(struct view *view, struct node *node, struct pin **ret, struct backing *ret_backing)
{
	int r = fresh_check_path(view, node);

	return r < 0 ? r : resolve_current(view, node, ret, ret_backing);
}
