/* Faults as HTTP statuses, and the shape of an error. */
#include "api/http/internal.h"
#include "base/jsonx.h"

/* The first errno of a row stands for its status. */
static const struct status {
	int status;
	const char *code;
	int errors[14];
} statuses[] = {
	{ 400, "bad_request", { EINVAL, ERANGE, ENAMETOOLONG, EILSEQ, ELOOP, ENOEXEC } },
	{ 401, "unauthorized", { -ACCESS_UNKNOWN } },
	{ 403, "forbidden", { EACCES, EPERM, EROFS, EXDEV, -ACCESS_FORBIDDEN } },
	{ 404, "not_found", { ENOENT, ESRCH } },
	{ 409,
	  "conflict",
	  { EEXIST, EBUSY, EALREADY, ENOTEMPTY, EISDIR, ENOTDIR, ESTALE, ENOTUNIQ, ENODATA } },
	{ 413, "too_large", { E2BIG, EFBIG, EMSGSIZE } },
	{ 429, "too_many_requests", { EAGAIN } },
	{ 501, "not_implemented", { ENOSYS, ENOTSUP } },
	{ 503,
	  "unavailable",
	  { ECONNABORTED, ECANCELED, ESHUTDOWN, EREMOTE, ENOLINK, ENOMEM, EMFILE, ENFILE, ECONNREFUSED,
	    ENOMEDIUM, EHOSTUNREACH, EPROTOTYPE } },
	{ 504, "timeout", { ETIMEDOUT, ENOMSG } },
	{ 507, "insufficient_storage", { EDQUOT, ENOSPC } },
	{ 405, "method_not_allowed", { ENOTSUP } },
	{ 406, "not_acceptable", { EINVAL } },
	{ 408, "request_timeout", { ETIMEDOUT } },
	{ 410, "gone", { ENOENT } },
	{ 412, "precondition_failed", { ESTALE } },
	{ 414, "url_too_long", { E2BIG } },
	{ 415, "unsupported_media_type", { EINVAL } },
	{ 416, "range_not_satisfiable", { ERANGE } },
	{ 422, "unprocessable", { EINVAL } },
	{ 426, "upgrade_required", { EINVAL } },
	{ 431, "headers_too_large", { E2BIG } },
	{ 502, "bad_gateway", { EBADMSG } },
};

int http_status_of(const struct fault *fault)
{
	for (size_t i = 0; i < COUNT_OF(statuses); i++) {
		for (const int *error = statuses[i].errors; *error; error++) {
			if (*error == -fault->code)
				return statuses[i].status;
		}
	}
	return 500;
}

static const struct status *status_find(int status)
{
	static const struct status client = { 400, "bad_request", { EINVAL } };
	static const struct status server = { 500, "internal", { EIO } };

	for (size_t i = 0; i < COUNT_OF(statuses); i++) {
		if (statuses[i].status == status)
			return &statuses[i];
	}
	return status < 500 ? &client : &server;
}

int http_errno_of(int status)
{
	return -status_find(status)->errors[0];
}

json_t *http_error_json(int status, const struct fault *fault)
{
	json_t *error = json_pack("{s:s}", "code", status_find(status)->code);

	json_object_update_new(error, jsonx_fault(fault));
	return json_pack("{s:o}", "error", error);
}
