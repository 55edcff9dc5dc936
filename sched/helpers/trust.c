#include "sched/helpers/trust.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/path.h"
#include "sched/egress/keystore.h"
#include "sched/sandbox/sandbox.h"
#include "sched/system/pem.h"

#define BUNDLE_NAME "ca-bundle.crt"
#define BUNDLE_SIZE_MAX (4U << 20)

static const char *const system_bundles[] = { "/etc/ssl/certs/ca-certificates.crt",
					      "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
					      "/etc/ssl/cert.pem" };

/* Jobs can read the bundle, so a key that shares the file must stay out of it. */
static int read_certificates(const char *path, char **ret)
{
	AUTO(close) int fd = errno_result(open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC));
	AUTO(buffer_clear) struct buffer kept = { 0 };
	AUTO(free) char *text = NULL;
	size_t size;
	int r = fd < 0 ? fd : io_read_all(fd, BUNDLE_SIZE_MAX, &text, &size);

	if (r >= 0)
		r = pem_extract_certificates(text, &kept) ?: buffer_append(&kept, "", 1);
	if (r < 0)
		return r;
	*ret = TAKE(kept.data);
	return 0;
}

int trust_read_extra(const char *ca_file, char **ret, struct fault *fault)
{
	AUTO(free) char *text = NULL;
	int r = read_certificates(ca_file, &text);

	if (r == 0 && text[0]) {
		*ret = TAKE(text);
		return 0;
	}
	if (r < 0)
		fault_set(fault, r, "read \"%s\"", ca_file);
	else
		fault_say(fault, -EINVAL, "\"%s\" holds no certificate in PEM form", ca_file);
	return fault_remedy(fault, "correct network.ca_file in workfs.json");
}

/* Running jobs have the old file mounted, so it is not written over. */
static int file_renew(const char *path, const char *data, size_t size)
{
	AUTO(close) int old_fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	AUTO(free) char *old = NULL;
	AUTO(close) int fd = -1;
	char draft[PATH_MAX];
	size_t old_size;
	int r;

	if (old_fd >= 0 && io_read_all(old_fd, size, &old, &old_size) >= 0 && old_size == size &&
	    memcmp(old, data, size) == 0)
		return 0;
	snprintf(draft, sizeof(draft), "%s.new", path);
	fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);
	r = fd < 0 ? -errno : errno_result(fchmod(fd, 0644));
	if (r == 0)
		r = io_write_all(fd, data, size);
	return r < 0 ? r : errno_result(rename(draft, path));
}

static int bundle_replace(const char *path, const char *text)
{
	AUTO(buffer_clear) struct buffer keystore = { 0 };
	char keystore_path[PATH_MAX];
	int r = keystore_from_pem(text, &keystore);

	snprintf(keystore_path, sizeof(keystore_path), "%s" SANDBOX_KEYSTORE_SUFFIX, path);
	r = r ?: file_renew(keystore_path, buffer_front(&keystore), buffer_size(&keystore));
	return r ?: file_renew(path, text, strlen(text));
}

static int bundle_write(const struct trust *trust, const char *extra, struct fault *fault)
{
	AUTO(free) char *system = NULL;
	AUTO(free) char *text = NULL;
	int r;

	for (size_t i = 0; i < COUNT_OF(system_bundles) && !system; i++) {
		r = read_certificates(system_bundles[i], &system);
		if (r < 0 && r != -ENOENT)
			return fault_set(fault, r, "read \"%s\"", system_bundles[i]);
	}
	if (asprintf(&text, "%s\n%s\n%s\n", system ?: "", extra ?: "", ca_certificate(trust->ca)) < 0)
		text = NULL;
	r = text ? bundle_replace(trust->bundle_path, text) : -ENOMEM;
	return r < 0 ? fault_set(fault, r, "write \"%s\"", trust->bundle_path) : 0;
}

int trust_renew(struct trust *trust, char **extra, struct fault *fault)
{
	if (trust->ca && bundle_write(trust, *extra, fault) < 0)
		return fault->code;
	free(trust->extra);
	trust->extra = TAKE(*extra);
	return 0;
}

static int trust_fill(struct trust *trust, const char *runtime_path, const char *ca_file, struct fault *fault)
{
	if ((ca_file && !trust->extra && trust_read_extra(ca_file, &trust->extra, fault) < 0) ||
	    ca_new(&trust->ca, fault) < 0)
		return fault->code;
	trust->bundle_path = path_join(runtime_path, BUNDLE_NAME);
	if (!trust->bundle_path)
		return fault_set(fault, -ENOMEM, "name their file");
	return bundle_write(trust, trust->extra, fault);
}

int trust_make(struct trust *trust, const char *runtime_path, const char *ca_file, struct fault *fault)
{
	if (trust->ca || trust_fill(trust, runtime_path, ca_file, fault) >= 0)
		return 0;
	trust_clear(trust);
	return fault_wrap(fault, "gather the certificates that jobs trust");
}

/* The file stays: if the runtime folder has been replaced, its path leads to another daemon's. */
void trust_clear(struct trust *trust)
{
	auto_ca_free(&trust->ca);
	free(trust->extra);
	free(trust->bundle_path);
	*trust = (struct trust){ 0 };
}
