#include "sched/helpers/trust.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/path.h"

#define BUNDLE_NAME "ca-bundle.crt"
#define BUNDLE_SIZE_MAX (4U << 20)

static const char *const system_bundles[] = { "/etc/ssl/certs/ca-certificates.crt",
					      "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
					      "/etc/ssl/cert.pem" };

static int read_text(const char *path, char **ret)
{
	AUTO(close) int fd = errno_result(open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC));
	size_t size;

	return fd < 0 ? fd : io_read_all(fd, BUNDLE_SIZE_MAX, ret, &size);
}

/* Jobs can read the bundle, so a key that shares the file must stay out of it. */
static int keep_certificates(char *text)
{
	static const char head[] = "-----BEGIN CERTIFICATE-----", tail[] = "-----END CERTIFICATE-----";
	char *out = text;
	int count = 0;

	for (char *in = text, *end; (in = strstr(in, head)) && (end = strstr(in, tail)); count++) {
		end += strlen(tail);
		end += *end != 0;
		memmove(out, in, end - in);
		out += end - in;
		if (out[-1] != '-')
			out[-1] = '\n';
		in = end;
	}
	*out = 0;
	return count;
}

static int read_extra(const char *path, char **ret, struct fault *fault)
{
	int r = read_text(path, ret);

	if (r < 0)
		fault_set(fault, r, "read \"%s\"", path);
	else if (keep_certificates(*ret) == 0)
		fault_say(fault, -EINVAL, "\"%s\" holds no certificate in PEM form", path);
	else
		return 0;
	return fault_remedy(fault, "correct network.ca_file in workfs.json");
}

static int write_bundle(const struct trust *trust, const char *system)
{
	const char *parts[] = { system, trust->extra, ca_certificate(trust->ca) };
	AUTO(close)
	int fd = open(trust->bundle_path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);
	int r = fd < 0 ? -errno : errno_result(fchmod(fd, 0644));

	for (size_t i = 0; i < COUNT_OF(parts) && r == 0; i++) {
		if (parts[i])
			r = io_write_all(fd, parts[i], strlen(parts[i])) ?: io_write_all(fd, "\n", 1);
	}
	return r;
}

static int trust_fill(struct trust *trust, const char *runtime_path, const char *ca_file, struct fault *fault)
{
	AUTO(free) char *system = NULL;
	int r;

	for (size_t i = 0; i < COUNT_OF(system_bundles) && !system; i++) {
		r = read_text(system_bundles[i], &system);
		if (r < 0 && r != -ENOENT)
			return fault_set(fault, r, "read \"%s\"", system_bundles[i]);
	}
	if ((ca_file && read_extra(ca_file, &trust->extra, fault) < 0) || ca_new(&trust->ca, fault) < 0)
		return fault->code;
	trust->bundle_path = path_join(runtime_path, BUNDLE_NAME);
	r = trust->bundle_path ? write_bundle(trust, system) : -ENOMEM;
	return r < 0 ? fault_set(fault, r, "write \"%s/" BUNDLE_NAME "\"", runtime_path) : 0;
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
