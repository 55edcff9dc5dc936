#include "fs/view/cache/new-dirs.h"

#include "base/clock.h"

#define FILLING_US 1000000

static atomic_uint epoch = 1;

void new_dirs_begin(const struct view *view, struct inode *dir)
{
	if (view->volume->is_local || view->is_mounted || dir->place.route || dir->is_staged)
		return;
	dir->new_epoch = epoch;
	new_dirs_note(dir, 0);
}

int new_dirs_note(struct inode *dir, int result)
{
	if (result < 0)
		new_dirs_end(dir);
	else if (dir->new_epoch)
		dir->new_until_us = clock_steady_us() + FILLING_US;
	return result;
}

bool new_dirs_lacks(struct view *view, struct inode *dir, const char *name)
{
	if (!dir->new_epoch || dir->has_twin || dir->place.route || inodes_peek(view->inodes, dir, name))
		return false;
	/* The epoch comes after the search, since forgetting a name clears it. */
	return dir->new_epoch == epoch && clock_steady_us() < atomic_exchange(&dir->new_until_us, 0);
}

void new_dirs_end(struct inode *dir)
{
	dir->new_epoch = 0;
}

void new_dirs_end_all(void)
{
	epoch++;
}
