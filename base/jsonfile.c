#include "base/jsonfile.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/jsonx.h"
#include "base/path.h"

#define BLANKS " \t\r\n"

int jsonfile_refuse(const struct jsonfile *file, size_t offset, struct fault *fault, const char *format, ...)
{
	char cause[sizeof(fault->text)];
	size_t line = 1;
	va_list args;

	for (size_t i = 0; i < offset && i < file->size; i++)
		line += file->text[i] == '\n' || (file->text[i] == '\r' && file->text[i + 1] != '\n');
	va_start(args, format);
	vsnprintf(cause, sizeof(cause), format, args);
	va_end(args);
	return fault_say(fault, -EINVAL, "\"%s\", line %zu: %s", file->name, line, cause);
}

/* Decodes the value at start, and finds its end. */
static json_t *decode(const struct jsonfile *file, size_t start, size_t *end)
{
	json_error_t error;
	json_t *value =
		json_loadb(file->text + start, file->size - start,
			   JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_DECODE_INT_AS_REAL, &error);

	*end = start + (size_t)error.position;
	return value;
}

void auto_jsonfile_member_clear(struct jsonfile_member *member)
{
	json_decref(TAKE(member->key));
	json_decref(TAKE(member->value));
}

static int step(const struct jsonfile *file, struct jsonfile_member *member, bool has_key)
{
	size_t at = member->end + strspn(file->text + member->end, BLANKS ",");

	auto_jsonfile_member_clear(member);
	if (file->text[at] == '}' || file->text[at] == ']')
		return 0;
	member->key_start = at;
	if (has_key) {
		member->key = decode(file, at, &at);
		if (!member->key)
			return -ENOMEM;
		at += strspn(file->text + at, BLANKS ":");
	}
	member->start = at;
	member->value = decode(file, at, &member->end);
	return member->value ? 1 : -ENOMEM;
}

int jsonfile_next(const struct jsonfile *file, struct jsonfile_member *member)
{
	return step(file, member, true);
}

int jsonfile_next_element(const struct jsonfile *file, struct jsonfile_member *member)
{
	return step(file, member, false);
}

json_t *jsonfile_exact(const struct jsonfile *file, const struct jsonfile_member *member)
{
	const char *text = file->text + member->start;
	size_t size = member->end - member->start;
	json_error_t error;
	json_t *value = json_loadb(text, size, JSON_DECODE_ANY, &error);

	if (!value && json_error_code(&error) == json_error_numeric_overflow)
		return json_stringn(text, size);
	return value;
}

/* Runs before jansson, which recurses, and far deeper. */
static int check_depth(const struct jsonfile *file, struct fault *fault)
{
	bool in_string = false;
	int depth = 0;

	for (size_t i = 0; i < file->size; i++) {
		char c = file->text[i];

		if (c == '"')
			in_string = !in_string;
		else if (in_string)
			i += c == '\\';
		else
			depth += (c == '{' || c == '[') - (c == '}' || c == ']');
		if (depth > JSONFILE_DEPTH_MAX)
			return jsonfile_refuse(file, i, fault, "nested more than %d deep",
					       JSONFILE_DEPTH_MAX);
	}
	return 0;
}

static int check_encoding(const struct jsonfile *file, struct fault *fault)
{
	const char *nul = memchr(file->text, 0, file->size);

	if (!strncmp(file->text, "\xff\xfe", 2) || !strncmp(file->text, "\xfe\xff", 2) ||
	    (nul && nul < file->text + 2 && file->size > 1 && (file->text[0] || file->text[1]))) {
		jsonfile_refuse(file, 0, fault, "the encoding is UTF-16 or UTF-32");
		return fault_remedy(fault, "save it as UTF-8");
	}
	if (nul)
		return jsonfile_refuse(file, (size_t)(nul - file->text), fault, "holds a NUL byte");
	return 0;
}

/* Plain words for the two commonest slips, if the character at this offset shows one. */
static const char *slip_at(const struct jsonfile *file, size_t at)
{
	const char *text = file->text;

	if (text[at] == '#' || (text[at] == '/' && (text[at + 1] == '/' || text[at + 1] == '*')))
		return "JSON has no comments";
	if (text[at] != '}' && text[at] != ']')
		return NULL;
	while (at > 0 && strchr(BLANKS, text[at - 1]))
		at--;
	return at > 0 && text[at - 1] == ',' ? "JSON allows no comma before a closing bracket" : NULL;
}

static int refuse_syntax(const struct jsonfile *file, const json_error_t *error, struct fault *fault)
{
	size_t at = file->root + (size_t)error->position, last = at > 0 ? at - 1 : 0;
	const char *slip =
		json_error_code(error) == json_error_premature_end_of_input ? NULL : slip_at(file, last);

	if (json_error_code(error) == json_error_invalid_utf8) {
		jsonfile_refuse(file, at, fault, "not UTF-8: %s", error->text);
		return fault_remedy(fault, "save it as UTF-8");
	}
	if (json_error_code(error) == json_error_null_character)
		return jsonfile_refuse(file, at, fault, "a string holds \\u0000");
	return jsonfile_refuse(file, last, fault, "%s", slip ?: error->text);
}

static int check(struct jsonfile *file, struct fault *fault)
{
	AUTO(json_decref) json_t *value = NULL;
	json_error_t error;

	if (check_encoding(file, fault) < 0 || check_depth(file, fault) < 0)
		return fault->code;
	file->root = strncmp(file->text, "\xef\xbb\xbf", 3) ? 0 : 3;
	file->root += strspn(file->text + file->root, BLANKS);
	if (file->root == file->size)
		return jsonfile_refuse(file, 0, fault, "the file is empty, and must hold at least {}");
	if (file->text[file->root] != '{')
		return jsonfile_refuse(file, file->root, fault, "%s",
				       slip_at(file, file->root)
					       ?: "expected a JSON object, which starts with {");
	value = json_loadb(file->text + file->root, file->size - file->root,
			   JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL, &error);
	return value ? 0 : refuse_syntax(file, &error, fault);
}

static int refuse_size(const char *name, struct fault *fault)
{
	return fault_say(fault, -EFBIG, "\"%s\" is over the limit of %zu bytes", name, JSONFILE_SIZE_MAX);
}

int jsonfile_parse(const char *name, const char *text, size_t size, struct jsonfile **ret,
		   struct fault *fault)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;

	if (size > JSONFILE_SIZE_MAX)
		return refuse_size(name, fault);
	file = calloc(1, sizeof(*file));
	if (!file || !(file->name = strdup(name)) || !(file->text = calloc(1, size + 1)))
		return fault_set(fault, -ENOMEM, "read \"%s\"", name);
	memcpy(file->text, text, size);
	file->size = size;
	if (check(file, fault) < 0)
		return fault->code;
	*ret = TAKE(file);
	return 0;
}

int jsonfile_read(int fd, const char *name, struct jsonfile **ret, struct fault *fault)
{
	AUTO(free) char *text = NULL;
	struct stat status;
	size_t size;
	int r;

	if (fstat(fd, &status) < 0)
		return fault_set(fault, -errno, "read \"%s\"", name);
	if (!S_ISREG(status.st_mode))
		return fault_say(fault, -EINVAL, "\"%s\" is not a regular file", name);
	r = io_read_all(fd, JSONFILE_SIZE_MAX, &text, &size);
	if (r == -EFBIG)
		return refuse_size(name, fault);
	if (r < 0)
		return fault_set(fault, r, "read \"%s\"", name);
	return jsonfile_parse(name, text, size, ret, fault);
}

int jsonfile_load(const char *dir, const char *name, struct jsonfile **ret, struct fault *fault)
{
	AUTO(free) char *path = path_join(dir, name);
	AUTO(close) int fd = -1;
	char target;

	if (!path)
		return fault_set(fault, -ENOMEM, "read \"%s\"", name);
	fd = errno_result(open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
	if (fd == -ENOENT && readlink(path, &target, 1) >= 0)
		return fault_say(fault, fd, "\"%s\" is a link to a file that does not exist", path);
	if (fd == -ENOENT) {
		*ret = NULL;
		return 0;
	}
	if (fd < 0)
		return fault_set(fault, fd, "open \"%s\"", path);
	return jsonfile_read(fd, path, ret, fault);
}

void jsonfile_free(struct jsonfile *file)
{
	if (!file)
		return;
	free(file->name);
	free(file->text);
	free(file);
}

/* Puts text in the place of the bytes from start to end. */
static int splice_text(struct jsonfile *file, size_t start, size_t end, const char *text, struct fault *fault)
{
	AUTO(jsonfile_free) struct jsonfile *changed = NULL;
	AUTO(free) char *whole = NULL;
	struct jsonfile old = *file;

	if (asprintf(&whole, "%.*s%s%s", (int)start, file->text, text, file->text + end) < 0)
		return fault_set(fault, -ENOMEM, "change \"%s\"", file->name);
	if (jsonfile_parse(file->name, whole, strlen(whole), &changed, fault) < 0 || !changed)
		return fault->code;
	*file = *changed;
	*changed = old;
	return 0;
}

int jsonfile_set(struct jsonfile *file, const char *key, const json_t *value, struct fault *fault)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member member = jsonfile_enter(file->root);
	AUTO(json_decref) json_t *name = json_string(key);
	AUTO(free) char *name_text = json_dumps(name, JSON_ENCODE_ANY);
	AUTO(free) char *value_text = json_dumps(value, JSON_ENCODE_ANY);
	AUTO(free) char *line = NULL;
	int r;

	if (!name_text || !value_text)
		return fault_say(fault, -EINVAL, "change \"%s\": \"%s\" has no JSON form", file->name, key);
	while ((r = jsonfile_next(file, &member)) > 0) {
		if (json_equal(member.key, name))
			return splice_text(file, member.start, member.end, value_text, fault);
	}
	if (r < 0 || asprintf(&line, "%s%s  %s: %s", member.start ? "," : "",
			      strstr(file->text, "\r\n") ? "\r\n" : "\n", name_text, value_text) < 0)
		return fault_set(fault, -ENOMEM, "change \"%s\"", file->name);
	return splice_text(file, member.end, member.end, line, fault);
}
