#include "fs/view/access.h"

#include "fs/view/resolve.h"

/* A node's verdict is the rules' generation, shifted, and what they denied it when it last had a name. */
#define VERDICT_SHIFT 3
#define VERDICT_DENIED ((1U << VERDICT_SHIFT) - 1)

/* DENY_ flags, or -ESTALE if dir has been removed, or moved by someone else. */
static int name_denied(struct view *view, const struct node *dir, const char *name)
{
	AUTO(free) char *path = NULL;
	int r = nodes_path(view->nodes, dir, name, &path);

	if (r < 0)
		return r == -ENOENT ? -ESTALE : r;
	return (int)rules_denied(view->rules, path);
}

/* Someone else has renamed or removed it. Any doubt counts as no. */
static bool name_is_gone(struct view *view, const struct node_name *name, const struct node *node)
{
	struct place place = place_child(&name->dir->place, name->text);
	struct backing backing;
	int r = resolve_name(view, name->dir, name->text, &place, &backing);

	return r == -ENOENT || (r == 0 && !identity_equal(&backing.identity, &node->identity));
}

/* -ESTALE: it has no name with a path. */
static int names_denied(struct view *view, struct node *node)
{
	AUTO(free) struct node_name *names = NULL;
	int count = nodes_names(view->nodes, node, &names);
	int denied = count < 0 ? count : -ESTALE, others = 0;

	for (int i = 0; i < count; i++) {
		int r = name_denied(view, names[i].dir, names[i].text);

		if (r > 0 && count > 1 && name_is_gone(view, &names[i], node))
			r = -ESTALE;
		if (r != -ESTALE && denied != -ENOMEM)
			denied = r < 0 || denied < 0 ? r : denied | r;
		nodes_put(view->nodes, names[i].dir);
	}
	if (denied >= 0 && S_ISREG(node->identity.type) && node->link_count > (unsigned)count)
		others = access_denied_by_links(view, node);
	return others < 0 ? others : denied | others;
}

/* A file without a name can still be opened through /proc, so it keeps its last verdict. */
static int node_denied(struct view *view, struct node *node)
{
	int denied = node->place.is_virtual && node->place.route == view->routes
			     ? (int)rules_denied(view->rules, "")
			     : names_denied(view, node);
	unsigned last = node->verdict;

	if (denied == -ESTALE && last)
		denied = (int)(last & VERDICT_DENIED);
	if (denied >= 0)
		node->verdict = view->rules_generation << VERDICT_SHIFT | denied;
	return denied;
}

static int refusal(int denied, unsigned wanted)
{
	return denied < 0 ? denied : denied & wanted ? -EACCES : 0;
}

int access_check_node(struct view *view, struct node *node, unsigned wanted)
{
	return view->rules ? refusal(node_denied(view, node), wanted) : 0;
}

int access_check_name(struct view *view, struct node *dir, const char *name, unsigned wanted)
{
	return view->rules ? refusal(name_denied(view, dir, name), wanted) : 0;
}

static bool verdict_allows(const struct view *view, const struct node *node, unsigned wanted)
{
	unsigned verdict = node->verdict;

	return verdict >> VERDICT_SHIFT == view->rules_generation && !(verdict & wanted);
}

int access_check_open(struct view *view, struct node *node, unsigned wanted)
{
	int r = verdict_allows(view, node, wanted) ? 0 : access_check_node(view, node, wanted);

	/* It lost its last name before there were rules. */
	return r == -ESTALE ? 0 : r;
}

int access_check_read(struct view *view, struct node *node)
{
	int r;

	if (verdict_allows(view, node, DENY_READ))
		return 0;
	r = access_check_open(view_lock(view), node, DENY_READ);
	view_unlock(view);
	return r;
}

/* Brings the verdict up to date while the file still has the name. */
static int verdict_keep(struct view *view, struct node *dir, const char *name)
{
	struct node *node = nodes_find(view->nodes, dir, name);
	int r;

	if (!node)
		return 0;
	r = node_denied(view, node);
	nodes_put(view->nodes, node);
	return r < 0 ? r : 0;
}

/* The search for a file's other names has limits, so neither end may be under such a rule. */
static int check_link(struct view *view, const struct change *change)
{
	return access_check_node(view, change->node, DENY_READ | DENY_WRITE)
		       ?: access_check_name(view, change->dir, change->name, DENY_READ | DENY_WRITE);
}

int access_check_change(struct view *view, const struct change *change)
{
	if (!view->rules)
		return 0;
	switch (change->kind) {
	case CHANGE_CREATE:
		return access_check_name(view, change->dir, change->name, DENY_WRITE)
			       ?: (S_ISLNK(change->mode) ? access_check_symlink(view, change) : 0);
	case CHANGE_LINK:
		return check_link(view, change)
			       ?: (S_ISLNK(change->node->identity.type) ? access_check_symlink(view, change)
									: 0);
	case CHANGE_REMOVE:
		return access_check_name(view, change->dir, change->name, DENY_DELETE)
			       ?: verdict_keep(view, change->dir, change->name);
	case CHANGE_RENAME:
	case CHANGE_EXCHANGE:
		return access_check_move(view, change) ?: verdict_keep(view, change->to_dir, change->to_name);
	case CHANGE_WRITE:
		return access_check_open(view, change->node, DENY_WRITE);
	default:
		return access_check_node(view, change->node, DENY_WRITE);
	}
}
