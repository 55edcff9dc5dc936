/* The inside of workfs-pack. request.h says what each operation does. */
#pragma once

#include "fs/pack/walk.h"

/* Reads a request from the socket, confines the process, and answers. */
int pack_serve(int fd);

/* Tells the daemon, now and then, if there is one. */
void pack_report(int64_t done, int64_t total);

/* PACK_WRITE and PACK_EXPORT. */
int pack_write(const struct pack_request *request, json_t **ret, struct fault *fault);

/* PACK_COPY. */
int pack_copy(const struct pack_request *request, json_t **ret, struct fault *fault);

/* What a walk has found, as a member without a map of its holes. *ret stays NULL for a socket. */
int pack_describe(const struct walk_entry *found, struct archive_entry_linkresolver *links,
		  struct archive_entry **ret, struct fault *fault);

/* PACK_UNPACK and PACK_IMPORT. With no folder, it only reads the archive through. */
int pack_read(const struct pack_request *request, json_t **ret, struct fault *fault);
