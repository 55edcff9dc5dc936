/* The inodes that are open through the view, for the quota. Not thread-safe. */
#pragma once

#include "fs/context/usage-scan.h"
#include "fs/view/inodes/handle.h"

struct open_file {
	struct table_item item;
	uint64_t dev, ino;
	struct list handles, of_all;
	bool is_orphan;      /* it has no name left, and counts until its last close */
	uint64_t removed_by; /* the serial of the actor that took that name, or 0 */
	uint64_t period;     /* the reservation's, when it was last measured for a change */
};

struct open_files {
	struct table table;
	struct list all;
};

/* NULL if it is not open. */
struct open_file *open_files_find(struct open_files *files, uint64_t dev, uint64_t ino);

/* Takes spare, a zeroed entry, if the handle is its file's first. */
struct open_file *open_files_add(struct open_files *files, struct handle *handle, struct open_file **spare);

/* True if that was the last handle of an orphan. */
bool open_files_remove(struct open_files *files, struct handle *handle);

/* Marks the files that have lost their last name, to anyone, and returns their sum. */
struct amount open_files_find_orphans(struct open_files *files);

/* Sends the sizes of the files changed in this period to the volume's server, where other nodes see them. */
void open_files_write_back(struct open_files *files, uint64_t period);
