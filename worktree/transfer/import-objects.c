/*
 * From the archive's pack to the base. Each object is read by our own reader and verified as for a publish,
 * and those that the base lacks go into a new pack. A publish stages its objects one by one, but a whole
 * history is many times larger that way.
 */
#include <git2/sys/odb_backend.h>
#include <git2/sys/repository.h>

#include "base/tree.h"
#include "worktree/common/promised.h"
#include "worktree/common/safe-file.h"
#include "worktree/objects/objects.h"
#include "worktree/objects/verify.h"
#include "worktree/transfer/import.h"

#define STAGE "imported" /* in the records */

struct step {
	git_oid id;
	git_object_t type;
	int depth;
};

struct load {
	git_odb_backend backend; /* through which the builder reads the archive */
	struct exchange *exchange;
	struct objects objects;
	git_repository *source;
	git_packbuilder *builder;
	json_t *shallow;
	json_t *seen;        /* from ids to types */
	struct buffer steps; /* a queue */
	uint64_t bytes;
	int depth;          /* of the object whose links are being followed, */
	bool skips_parents; /* and whether the base's history ends there */
};

static void auto_load_clear(struct load *load)
{
	git_packbuilder_free(load->builder);
	git_repository_free(load->source);
	auto_objects_clear(&load->objects);
	json_decref(load->shallow);
	json_decref(load->seen);
	buffer_clear(&load->steps);
}

static int backend_read(void **ret, size_t *ret_size, git_object_t *ret_type, git_odb_backend *backend,
			const git_oid *id)
{
	AUTO(object_clear) struct object object = { 0 };
	struct fault fault;

	if (objects_read(&((struct load *)backend)->objects, id, &object, &fault) < 0) {
		git_error_set_str(GIT_ERROR_ODB, fault.text);
		return GIT_ERROR;
	}
	*ret = git_odb_backend_data_alloc(backend, object.size + 1);
	if (!*ret)
		return GIT_ERROR;
	memcpy(*ret, object.data, object.size + 1);
	*ret_size = object.size;
	*ret_type = object.type;
	return 0;
}

static void backend_free(git_odb_backend *backend)
{
	(void)backend;
}

static int load_open(struct load *load, struct fault *fault)
{
	AUTO(git_odb_free) git_odb *odb = NULL;
	int r = git_odb_init_backend(&load->backend, GIT_ODB_BACKEND_VERSION);

	load->backend.read = backend_read;
	load->backend.free = backend_free;
	r = r < 0 ? r : git_odb_new(&odb);
	r = r < 0 ? r : git_odb_add_backend(odb, &load->backend, 1);
	r = r < 0 ? r : git_repository_wrap_odb(&load->source, odb);
	r = r < 0 ? r : git_packbuilder_new(&load->builder, load->source);
	if (r < 0)
		return git_fault(fault, r, "open the archive's objects");
	return shallow_read(load->exchange->worktree->base->git_fd, load->shallow, fault);
}

static int read_archived(struct load *load, const git_oid *id, struct object *ret, struct fault *fault)
{
	if (load->objects.git_fd < 0)
		return fault_say(fault, -ENOENT, "object %s is missing", OID_TEXT(id));
	return objects_read(&load->objects, id, ret, fault);
}

static int check_content(struct load *load, const struct object_link *link, struct fault *fault)
{
	AUTO(object_clear) struct object blob = { 0 };
	struct walk *walk = load->exchange->walk;
	int r = walk_type(walk, &link->id) >= 0 ? walk_read(walk, &link->id, &blob, fault)
						: read_archived(load, &link->id, &blob, fault);

	if (r < 0 || verify_content(link->name, &blob, fault) < 0)
		return fault_wrap(fault, "\"%s\"", link->name);
	return 0;
}

/* The type that is noted for an object of the archive is the one that visit will insist on. */
static int add(struct load *load, const struct step *step, const char *name, struct fault *fault)
{
	const char *hex = OID_TEXT(&step->id);
	int type = (int)json_integer_value(json_object_get(load->seen, hex)), r;

	if (type > 0)
		return verify_type(&step->id, type, step->type, fault);
	if (json_object_size(load->seen) >= OBJECTS_MAX)
		return fault_say(fault, -E2BIG, "there are more than %d objects", OBJECTS_MAX);
	type = walk_type(load->exchange->walk, &step->id);
	if (type < 0 && name && base_promises(load->exchange->worktree->base, &step->id))
		return 0;
	if (json_object_set_new(load->seen, hex, json_integer(type < 0 ? step->type : type)) < 0 ||
	    (type < 0 && buffer_append(&load->steps, step, sizeof(*step)) < 0))
		return fault_set(fault, -ENOMEM, "list objects");
	if (type >= 0)
		return verify_type(&step->id, type, step->type, fault);
	r = git_packbuilder_insert(load->builder, &step->id, name);
	if (r >= 0)
		return 0;
	return git_fault(fault, r,
			 "read the archive's objects (those of a partial clone need workfs repo add first)");
}

static int follow(const struct object_link *link, void *data, struct fault *fault)
{
	struct load *load = data;
	struct step step = { .id = link->id, .type = link->type, .depth = link->name ? load->depth + 1 : 0 };

	if (load->skips_parents && link->type == GIT_OBJECT_COMMIT)
		return 0;
	if (step.depth > TREE_DEPTH_MAX)
		return fault_say(fault, -EBADMSG, "it lies more than %d folders deep", TREE_DEPTH_MAX);
	if (link->name && verify_wants_content(link->name) && check_content(load, link, fault) < 0)
		return fault->code;
	return add(load, &step, link->name, fault);
}

static int visit(struct load *load, const struct step *step, struct fault *fault)
{
	AUTO(object_clear) struct object object = { 0 };

	if (read_archived(load, &step->id, &object, fault) < 0 ||
	    verify_type(&step->id, object.type, step->type, fault) < 0)
		return fault->code;
	load->bytes += object.size;
	if (load->bytes > OBJECTS_BYTES_MAX)
		return fault_say(fault, -E2BIG, "there are more than %d GiB of objects",
				 (int)(OBJECTS_BYTES_MAX >> 30));
	load->depth = step->depth;
	load->skips_parents =
		object.type == GIT_OBJECT_COMMIT && json_object_get(load->shallow, OID_TEXT(&step->id));
	if (verify_object(&object, follow, load, fault) < 0)
		return fault_wrap(fault, "%s %s is refused", git_object_type2string(object.type),
				  OID_TEXT(&step->id));
	return 0;
}

/* Takes an object and all that it leads to. Returns 1 if neither the base nor the archive has it. */
static int take(struct load *load, const char *hex, struct fault *fault)
{
	AUTO(object_clear) struct object object = { 0 };
	struct step step = { .id = ref_oid(hex) };

	/* What has been met is kept by whatever led to it. */
	if (!ref_is_direct(hex) || json_object_get(load->seen, hex))
		return 0;
	if (walk_type(load->exchange->walk, &step.id) >= 0)
		return exchange_want(load->exchange, hex, fault);
	if (read_archived(load, &step.id, &object, fault) < 0)
		return fault->code == -ENOENT ? 1 : fault->code;
	step.type = object.type;
	if (add(load, &step, NULL, fault) < 0)
		return fault->code;
	while (buffer_size(&load->steps) > 0) {
		memcpy(&step, buffer_front(&load->steps), sizeof(step));
		buffer_consume(&load->steps, sizeof(step));
		git_progress("Verifying objects", (int64_t)json_object_size(load->seen), -1);
		if (visit(load, &step, fault) < 0)
			return fault->code;
	}
	return exchange_want(load->exchange, hex, fault);
}

static int take_values(struct load *load, json_t *refs, struct fault *fault)
{
	const char *name;
	json_t *value;

	json_object_foreach (refs, name, value)
		if (take(load, json_string_value(value), fault) < 0)
			return fault->code;
	return 0;
}

/* What an export could not find was lost before it, which is no reason to withhold the rest. */
static int take_borrowed(struct load *load, const struct import *import, struct fault *fault)
{
	AUTO(json_decref) json_t *borrowed = NULL;
	const char *hex, *missing = NULL;
	json_t *is_sure;

	if (borrowed_list(import->worktree, &borrowed, fault) < 0)
		return fault->code;
	json_object_foreach (borrowed, hex, is_sure) {
		int r = take(load, hex, fault);

		if (r < 0)
			return r;
		git_oid id = ref_oid(hex);

		if (r > 0 && json_is_true(is_sure) && !missing && !base_promises(import->worktree->base, &id))
			missing = hex;
	}
	if (missing && import->fd < 0)
		return fault_say(fault, -ENOENT,
				 "it needs object %s, which neither the archive nor repository \"%s\" has",
				 missing, import->worktree->name);
	if (missing)
		transfer_warn(import->warnings, import->worktree,
			      "object %s is missing; check it with git fsck", missing);
	return 0;
}

static int deliver(struct load *load, const struct import *import, struct fault *fault)
{
	const struct worktree *worktree = import->worktree;
	AUTO(close) int stage_fd = -1;
	int r;

	if (tree_remove(worktree->records_fd, STAGE, fault) < 0)
		return fault->code;
	stage_fd = safe_make_dir(worktree->records_fd, STAGE, fault);
	if (stage_fd < 0 || transfer_write_pack(load->builder, stage_fd, import->budget, fault) < 0)
		return fault->code;
	r = intake_move_packs(stage_fd, worktree->base->git_fd);
	if (r < 0)
		return fault_set(fault, r, "add a pack to \"%s/objects/pack\"", worktree->base->git_dir);
	return tree_remove(worktree->records_fd, STAGE, fault);
}

int import_objects(const struct import *import, struct exchange *exchange, struct fault *fault)
{
	AUTO(load_clear)
	struct load load = { .exchange = exchange,
			     .objects = OBJECTS_OF(import->fd),
			     .shallow = json_object(),
			     .seen = json_object() };

	if (load_open(&load, fault) < 0)
		return fault->code;
	if (take_values(&load, import->refs, fault) < 0 || take(&load, import->head, fault) < 0 ||
	    take_values(&load, import->given, fault) < 0 || take_borrowed(&load, import, fault) < 0)
		return fault_remedy(fault,
				    "first give the volume a repository \"%s\" with the whole history, by: "
				    "workfs repo add or workfs repo fetch",
				    import->worktree->name);
	return deliver(&load, import, fault);
}
