/* Reads an archive, and decides which of its members may be extracted. */
#include <string.h>

#include "base/jsonx.h"
#include "fs/pack/extract.h"
#include "fs/pack/serve.h"

#define READ_BYTES 65536
#define TEXT_MAX 4096

struct reader {
	struct digest digest;
	const struct pack_request *request;
	struct archive *archive;
	struct archive_entry *entry; /* the member that is being read */
	struct extractor *extractor; /* or NULL */
	int64_t done, total;
};

static int refuse_damaged(const char *cause, struct fault *fault)
{
	return fault_say(fault, -EINVAL, "the archive is cut short or damaged: %s",
			 cause ?: "it can't be read");
}

static int refuse_foreign(struct fault *fault)
{
	fault_say(fault, -EINVAL, "it is not the archive of a context");
	return fault_remedy(fault, "make one with: workfs context export");
}

static int reader_next(struct reader *reader, struct fault *fault)
{
	int r = archive_read_next_header(reader->archive, &reader->entry);

	if (r == ARCHIVE_EOF)
		return refuse_damaged("it ends before its checksum", fault);
	if (r != ARCHIVE_OK)
		return refuse_damaged(archive_error_string(reader->archive), fault);
	return archive_entry_pathname(reader->entry) ? 0 : refuse_damaged("a member has no name", fault);
}

static bool reader_is_at(const struct reader *reader, const char *name)
{
	return strcmp(archive_entry_pathname(reader->entry), name) == 0;
}

static int read_text(struct reader *reader, char text[TEXT_MAX], struct fault *fault)
{
	ssize_t size = archive_read_data(reader->archive, text, TEXT_MAX - 1);

	if (size < 0 || size != archive_entry_size(reader->entry))
		return refuse_damaged(archive_error_string(reader->archive), fault);
	text[size] = 0;
	digest_add_entry(&reader->digest, reader->entry);
	digest_add_block(&reader->digest, 0, text, size);
	return 0;
}

static int read_manifest(struct reader *reader, json_t *result, struct fault *fault)
{
	AUTO(json_decref) json_t *manifest = NULL;
	json_int_t format, bytes = 0;
	const char *id = "";
	char text[TEXT_MAX];

	if (reader_next(reader, fault) < 0)
		return fault->code;
	if (!reader_is_at(reader, PACK_MANIFEST))
		return refuse_foreign(fault);
	if (read_text(reader, text, fault) < 0)
		return fault->code;
	manifest = json_loads(text, 0, NULL);
	format = json_integer_value(json_object_get(manifest, "format"));
	if (format > PACK_FORMAT) {
		fault_say(fault, -EPROTONOSUPPORT,
			  "the archive has format %lld, and this workfs knows only format %d", format,
			  PACK_FORMAT);
		return fault_remedy(fault, "upgrade workfs");
	}
	if (format < 1 || json_unpack(manifest, "{s:s, s:I}", "context_id", &id, "bytes", &bytes) < 0 ||
	    context_id_flaw(id))
		return refuse_foreign(fault);
	reader->total = amount_clamp(bytes);
	json_object_set_new(result, "context_id", json_string(id));
	return 0;
}

static bool member_is_allowed(struct archive_entry *entry, enum pack_area area)
{
	const char *first_name = archive_entry_hardlink(entry);
	mode_t type = archive_entry_filetype(entry);

	if (area == AREA_NONE || archive_entry_size(entry) < 0)
		return false;
	if (!first_name && type == AE_IFREG)
		return true;
	if (archive_entry_size(entry) != 0)
		return false;
	if (first_name)
		return area == AREA_JOB && pack_area_of(first_name) == AREA_JOB;
	if (type == AE_IFLNK)
		return area == AREA_JOB && archive_entry_symlink(entry);
	return type == AE_IFDIR || (type == AE_IFIFO && area == AREA_JOB);
}

static int read_contents(struct reader *reader, struct fault *fault)
{
	int64_t end = archive_entry_size(reader->entry), offset;
	const void *data;
	size_t size;
	int r;

	while ((r = archive_read_data_block(reader->archive, &data, &size, &offset)) == ARCHIVE_OK) {
		if (size == 0)
			continue;
		if (offset < reader->digest.offset || offset > end || size > (uint64_t)(end - offset))
			return refuse_damaged("a file's bytes lie outside it", fault);
		digest_add_block(&reader->digest, offset, data, size);
		if (reader->extractor && extract_block(reader->extractor, offset, data, size, fault) < 0)
			return fault->code;
		pack_report(reader->done + offset, reader->total);
	}
	reader->done = amount_clamp(reader->done + amount_clamp(end));
	return r == ARCHIVE_EOF ? 0 : refuse_damaged(archive_error_string(reader->archive), fault);
}

static int read_member(struct reader *reader, struct fault *fault)
{
	const char *path = archive_entry_pathname(reader->entry);
	enum pack_area area = pack_area_of(path);
	struct extractor *extractor = reader->extractor;

	if (!member_is_allowed(reader->entry, area))
		return fault_say(fault, -EINVAL, "the archive holds \"%.512s\", which no context can have",
				 path);
	digest_add_entry(&reader->digest, reader->entry);
	if ((extractor && (extract_charge(extractor, reader->entry, fault) < 0 ||
			   extract_begin(extractor, reader->entry, fault) < 0)) ||
	    read_contents(reader, fault) < 0)
		return fault->code;
	return extractor ? extract_end(extractor, fault) : 0;
}

static int read_members(struct reader *reader, json_t *result, struct fault *fault)
{
	char checksum[PACK_DIGEST_SIZE], text[TEXT_MAX];

	digest_start(&reader->digest);
	if (archive_read_support_format_tar(reader->archive) != ARCHIVE_OK ||
	    archive_read_support_filter_zstd(reader->archive) != ARCHIVE_OK ||
	    archive_read_open_fd(reader->archive, reader->request->archive_fd, READ_BYTES) != ARCHIVE_OK)
		return archive_filter_code(reader->archive, 0) == ARCHIVE_FILTER_NONE
			       ? refuse_foreign(fault)
			       : refuse_damaged(archive_error_string(reader->archive), fault);
	if (read_manifest(reader, result, fault) < 0 || reader_next(reader, fault) < 0)
		return fault->code;
	while (!reader_is_at(reader, PACK_CHECKSUM)) {
		if (read_member(reader, fault) < 0 || reader_next(reader, fault) < 0)
			return fault->code;
	}
	digest_format(&reader->digest, checksum);
	if (read_text(reader, text, fault) < 0)
		return fault->code;
	if (strcmp(text, checksum) != 0)
		return refuse_damaged("it does not match its checksum", fault);
	if (archive_read_next_header(reader->archive, &reader->entry) != ARCHIVE_EOF)
		return refuse_damaged("it does not end after its checksum", fault);
	return reader->extractor ? extract_finish(reader->extractor, result, fault) : 0;
}

int pack_read(const struct pack_request *request, json_t **ret, struct fault *fault)
{
	struct reader reader = { .request = request, .archive = archive_read_new() };
	AUTO(json_decref) json_t *result = json_object();
	int r;

	if (request->files_fd >= 0)
		reader.extractor = extractor_new(request);
	if (!result || !reader.archive || (request->files_fd >= 0 && !reader.extractor))
		r = fault_set(fault, -ENOMEM, "read the archive");
	else
		r = read_members(&reader, result, fault);
	extractor_free(reader.extractor);
	archive_read_free(reader.archive);
	if (r >= 0)
		*ret = TAKE(result);
	return r;
}
