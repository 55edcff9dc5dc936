#include "fs/view/gate/access.h"

#include "fs/view/inodes/resolve.h"

/* An inode's verdict is the rules' generation, shifted, and what they denied it when it last had a name. */
#define VERDICT_SHIFT 3
#define VERDICT_DENIED ((1U << VERDICT_SHIFT) - 1)

/* DENY_ flags, or -ESTALE if dir has been removed, or moved by someone else. */
static int name_denied(struct view *view, const struct inode *dir, const char *name)
{
	AUTO(free) char *path = NULL;
	int r = inodes_path(view->inodes, dir, name, &path);

	if (r < 0)
		return r == -ENOENT ? -ESTALE : r;
	return (int)rules_denied(actor_rules(view), path);
}

/* Someone else has renamed or removed it. Any doubt counts as no. */
static bool name_is_gone(struct view *view, const struct inode_name *name, const struct inode *inode)
{
	struct place place = place_child(&name->dir->place, name->text);
	struct backing backing;
	int r = resolve_name(view, name->dir, name->text, &place, &backing);

	return r == -ENOENT || (r == 0 && !identity_equal(&backing.identity, &inode->identity));
}

/* -ESTALE: it has no name with a path. */
static int names_denied(struct view *view, struct inode *inode)
{
	AUTO(free) struct inode_name *names = NULL;
	int count = inodes_names(view->inodes, inode, &names);
	int denied = count < 0 ? count : -ESTALE, others = 0;

	for (int i = 0; i < count; i++) {
		int r = name_denied(view, names[i].dir, names[i].text);

		if (r > 0 && count > 1 && name_is_gone(view, &names[i], inode))
			r = -ESTALE;
		if (r != -ESTALE && denied != -ENOMEM)
			denied = r < 0 || denied < 0 ? r : denied | r;
		inodes_put(view->inodes, names[i].dir);
	}
	if (denied >= 0 && S_ISREG(inode->identity.type) && inode->link_count > (unsigned)count)
		others = access_denied_by_links(view, inode);
	return others < 0 ? others : denied | others;
}

/* A file without a name can still be opened through /proc, so it keeps its last verdict. */
static int inode_denied(struct view *view, struct inode *inode)
{
	int denied = inode->place.is_virtual && inode->place.route == view->routes
			     ? (int)rules_denied(actor_rules(view), "")
			     : names_denied(view, inode);
	unsigned last = inode->verdict;

	if (denied == -ESTALE && last)
		denied = (int)(last & VERDICT_DENIED);
	if (denied >= 0)
		inode->verdict = actor_rules(view)->generation << VERDICT_SHIFT | denied;
	return denied;
}

static int refusal(int denied, unsigned wanted)
{
	return denied < 0 ? denied : denied & wanted ? -EACCES : 0;
}

int access_check_inode(struct view *view, struct inode *inode, unsigned wanted)
{
	return actor_rules(view) ? refusal(inode_denied(view, inode), wanted) : 0;
}

int access_check_name(struct view *view, struct inode *dir, const char *name, unsigned wanted)
{
	return actor_rules(view) ? refusal(name_denied(view, dir, name), wanted) : 0;
}

/* Needs no lock. */
static bool verdict_allows(const struct view *view, const struct inode *inode, unsigned wanted)
{
	const struct actor *actor = actor_current();
	unsigned generation = view->rules_generation, verdict = inode->verdict;

	if (actor)
		generation = actor->rules ? actor->rules->generation : 0;
	return !generation || (verdict >> VERDICT_SHIFT == generation && !(verdict & wanted));
}

int access_check_open(struct view *view, struct inode *inode, unsigned wanted)
{
	int r = verdict_allows(view, inode, wanted) ? 0 : access_check_inode(view, inode, wanted);

	/* It lost its last name before there were rules. */
	return r == -ESTALE ? 0 : r;
}

int access_check_read(struct view *view, struct inode *inode)
{
	int r;

	if (verdict_allows(view, inode, DENY_READ))
		return 0;
	r = access_check_open(view_lock(view), inode, DENY_READ);
	view_unlock(view);
	return r;
}

mode_t access_hidden_mode(struct view *view, struct inode *inode, double *timeout_s)
{
	AUTO(free) char *path = NULL;
	const struct actor *actor;
	struct inode_name name;

	if (!access_hides_modes(view) || !S_ISDIR(inode->identity.type) ||
	    !inodes_name(view->inodes, inode, 0, &name))
		return 0;
	inodes_path(view->inodes, name.dir, name.text, &path);
	inodes_put(view->inodes, name.dir);
	if (!path ||
	    !((actors_denied(path) | (view->rules ? rules_denied(view->rules, path) : 0)) & DENY_READ))
		return 0;
	*timeout_s = 0;
	actor = actor_current();
	/* A file call knows the rules, and reports and restores true modes. */
	if (actor && actor->kind != ACTOR_JOB)
		return 0;
	return access_check_inode(view, inode, DENY_READ) == -EACCES ? S_IRUSR : 0;
}

/* Brings the verdict up to date while the file still has the name. */
static int verdict_keep(struct view *view, struct inode *dir, const char *name)
{
	struct inode *inode = inodes_find(view->inodes, dir, name);
	int r;

	if (!inode)
		return 0;
	r = inode_denied(view, inode);
	inodes_put(view->inodes, inode);
	return r < 0 ? r : 0;
}

/* The search for a file's other names has limits, so neither end may be under such a rule. */
static int check_link(struct view *view, const struct change *change)
{
	return access_check_inode(view, change->inode, DENY_READ | DENY_WRITE)
		       ?: access_check_name(view, change->dir, change->name, DENY_READ | DENY_WRITE);
}

int access_check_change(struct view *view, const struct change *change)
{
	if (!actor_rules(view))
		return 0;
	switch (change->kind) {
	case CHANGE_CREATE:
		return access_check_name(view, change->dir, change->name, DENY_WRITE)
			       ?: (S_ISLNK(change->mode) ? access_check_symlink(view, change) : 0);
	case CHANGE_LINK:
		return check_link(view, change)
			       ?: (S_ISLNK(change->inode->identity.type) ? access_check_symlink(view, change)
									 : 0);
	case CHANGE_REMOVE:
		return access_check_name(view, change->dir, change->name, DENY_DELETE)
			       ?: verdict_keep(view, change->dir, change->name);
	case CHANGE_RENAME:
	case CHANGE_EXCHANGE:
		return access_check_move(view, change) ?: verdict_keep(view, change->to_dir, change->to_name);
	case CHANGE_WRITE:
		return access_check_open(view, change->inode, DENY_WRITE);
	default:
		return access_check_inode(view, change->inode, DENY_WRITE);
	}
}
