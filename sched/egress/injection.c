#include <stdio.h>
#include <string.h>

#include "sched/egress/inject-encode.h"
#include "sched/egress/inject-private.h"
#include "sched/egress/redact.h"

#define SWAPS_MAX 32 /* bounds what a small request can grow to */
#define BASIC "Basic "

/* A credential with an endpoint on the request's host. Its secret is redacted even if it is not sent. */
struct slot {
	const struct inject_credential *credential;
	char *secret; /* NULL if it can't be read */
	bool matches, is_used;
	char *header;
};

struct injection {
	struct redactor redactor;
	const char **headers;
	size_t header_count, swaps, count;
	struct slot slots[];
};

static int out_of_memory(struct fault *fault)
{
	return fault_set(fault, -ENOMEM, "apply credentials");
}

static int injection_hide(struct injection *injection, const char *secret, const char *stand_in)
{
	int r = redactor_add(&injection->redactor, secret, stand_in);

	for (int encoding = 0; r == 0 && encoding < ENCODING_COUNT; encoding++) {
		AUTO(free) char *encoded = encode_text(secret, encoding);

		r = encoded ? redactor_add(&injection->redactor, encoded, stand_in) : -ENOMEM;
	}
	return r;
}

/* The value of a Basic header, which from now on is hidden with or without its padding. Or NULL. */
static char *injection_make_basic(struct injection *injection, const char *pair, const char *stand_in)
{
	AUTO(free) char *digits = encode_base64(pair), *value = NULL;

	if (!digits || injection_hide(injection, digits, stand_in) < 0)
		return NULL;
	if (asprintf(&value, BASIC "%s", digits) < 0)
		value = NULL;
	digits[strcspn(digits, "=")] = 0;
	return injection_hide(injection, digits, stand_in) < 0 ? NULL : TAKE(value);
}

/* A secret that can't be read fails only the requests that need it. */
static int slot_use(struct injection *injection, struct slot *slot, struct fault *fault)
{
	if (!slot->secret) {
		if (inject_credential_load(slot->credential, &slot->secret, fault) < 0)
			return fault_wrap(fault, "credential \"%s\"", slot->credential->name);
		if (injection_hide(injection, slot->secret, slot->credential->placeholder) < 0)
			return out_of_memory(fault);
	}
	slot->is_used = true;
	return 0;
}

/* Whether an added header has the name that text starts with. */
static bool injection_sets(const struct injection *injection, const char *text)
{
	size_t size = strcspn(text, ":");

	for (size_t i = 0; i < injection->header_count; i++) {
		if (!strncasecmp(injection->headers[i], text, size) && injection->headers[i][size] == ':')
			return true;
	}
	return false;
}

static char *slot_make_header(struct injection *injection, const struct slot *slot)
{
	const struct inject_credential *credential = slot->credential;
	AUTO(free) char *pair = NULL, *value = NULL;
	char *line;

	if (credential->header) {
		const char *mark = strstr(credential->header, CREDENTIAL_SECRET_MARK);

		if (asprintf(&line, "%.*s%s%s", (int)(mark - credential->header), credential->header,
			     slot->secret, mark + strlen(CREDENTIAL_SECRET_MARK)) < 0)
			return NULL;
		return line;
	}
	if (asprintf(&pair, "%s:%s", credential->basic_user, slot->secret) < 0)
		pair = NULL;
	value = pair ? injection_make_basic(injection, pair, credential->placeholder) : NULL;
	return value && asprintf(&line, "Authorization: %s", value) >= 0 ? line : NULL;
}

static int injection_add(struct injection *injection, const struct inject_credential *credential,
			 const struct inject_target *target, struct fault *fault)
{
	struct slot *slot = &injection->slots[injection->count++];
	struct fault unread;

	slot->credential = credential;
	slot->matches = inject_credential_matches(credential, target);
	if (inject_credential_load(credential, &slot->secret, &unread) == 0 &&
	    injection_hide(injection, slot->secret, credential->placeholder) < 0)
		return out_of_memory(fault);
	if (!slot->matches || (!credential->header && !credential->basic_user) ||
	    injection_sets(injection, credential->header ? credential->header : "Authorization"))
		return 0;
	if (slot_use(injection, slot, fault) < 0)
		return fault->code;
	slot->header = slot_make_header(injection, slot);
	if (!slot->header)
		return out_of_memory(fault);
	injection->headers[injection->header_count++] = slot->header;
	return 0;
}

int injection_begin(const struct injector *injector, const struct inject_target *target,
		    struct injection **ret, struct fault *fault)
{
	AUTO(injection_free) struct injection *injection = NULL;

	*ret = NULL;
	if (!injector_covers(injector, target->is_tls, target->host, target->port))
		return 0;
	injection = calloc(1, sizeof(*injection) + injector->count * sizeof(struct slot));
	if (injection)
		injection->headers = calloc(injector->count + 2, sizeof(char *));
	if (!injection || !injection->headers)
		return out_of_memory(fault);
	injection->headers[injection->header_count++] = "Accept-Encoding: identity";
	for (size_t i = 0; i < injector->count; i++) {
		const struct inject_credential *credential = &injector->credentials[i];

		if (inject_credential_covers(credential, target->is_tls, target->host, target->port) &&
		    injection_add(injection, credential, target, fault) < 0)
			return fault->code;
	}
	*ret = TAKE(injection);
	return 0;
}

void injection_free(struct injection *injection)
{
	if (!injection)
		return;
	for (size_t i = 0; i < injection->count; i++) {
		free(injection->slots[i].secret);
		free(injection->slots[i].header);
	}
	redactor_clear(&injection->redactor);
	free(injection->headers);
	free(injection);
}

/* The slot whose placeholder text starts with, if its secret may go into this request. */
static struct slot *injection_find(struct injection *injection, const char *text)
{
	for (size_t i = 0; i < injection->count; i++) {
		struct slot *slot = &injection->slots[i];
		const char *placeholder = slot->credential->placeholder;

		if (text[0] == placeholder[0] && slot->matches && slot->credential->has_placeholder &&
		    !strncmp(text, placeholder, strlen(placeholder)))
			return slot;
	}
	return NULL;
}

/* One pass, so that a secret is never searched for placeholders. */
static int injection_swap(struct injection *injection, const char *text, bool is_query, char **ret,
			  struct fault *fault)
{
	AUTO(buffer_clear) struct buffer out = { 0 };

	while (*text) {
		struct slot *slot = injection_find(injection, text);
		AUTO(free) char *secret = NULL;

		if (!slot) {
			if (buffer_append(&out, text++, 1) < 0)
				return out_of_memory(fault);
			continue;
		}
		if (++injection->swaps > SWAPS_MAX)
			return fault_say(fault, -E2BIG, "the request has more than %d placeholders",
					 SWAPS_MAX);
		if (slot_use(injection, slot, fault) < 0)
			return fault->code;
		secret = is_query ? encode_text(slot->secret, ENCODING_QUERY) : strdup(slot->secret);
		if (!secret || buffer_append(&out, secret, strlen(secret)) < 0)
			return out_of_memory(fault);
		text += strlen(slot->credential->placeholder);
	}
	*ret = strndup(buffer_front(&out), buffer_size(&out));
	return *ret ? 0 : out_of_memory(fault);
}

int injection_query(struct injection *injection, const char *query, char **ret, struct fault *fault)
{
	return injection_swap(injection, query, true, ret, fault);
}

static int injection_swap_basic(struct injection *injection, const char *value, char **ret,
				struct fault *fault)
{
	const char *digits = value + strlen(BASIC) + strspn(value + strlen(BASIC), " ");
	AUTO(free) char *pair = decode_base64(digits), *swapped = NULL;
	size_t swaps = injection->swaps;

	if (!pair)
		return out_of_memory(fault);
	if (injection_swap(injection, pair, false, &swapped, fault) < 0)
		return fault->code;
	/* Some clients take a token that is already encoded. */
	if (injection->swaps == swaps)
		return injection_swap(injection, value, false, ret, fault);
	*ret = injection_make_basic(injection, swapped, digits);
	return *ret ? 0 : out_of_memory(fault);
}

static bool injection_drops(const struct injection *injection, const char *name)
{
	static const char *const auth[] = { "Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key" };
	bool is_replacing = injection->header_count > 1;

	for (size_t i = 0; is_replacing && i < COUNT_OF(auth); i++) {
		if (!strcasecmp(name, auth[i]))
			return true;
	}
	/* The last two ask for compression. */
	return injection_sets(injection, name) || !strcasecmp(name, "TE") ||
	       !strcasecmp(name, "Sec-WebSocket-Extensions");
}

int injection_header(struct injection *injection, const char *name, const char *value, char **ret,
		     struct fault *fault)
{
	*ret = NULL;
	if (injection_drops(injection, name))
		return 0;
	if (credential_header_is_barred(name, strlen(name))) {
		*ret = strdup(value);
		return *ret ? 0 : out_of_memory(fault);
	}
	if (!strcasecmp(name, "Authorization") && !strncasecmp(value, BASIC, strlen(BASIC)))
		return injection_swap_basic(injection, value, ret, fault);
	return injection_swap(injection, value, false, ret, fault);
}

const char *const *injection_headers(const struct injection *injection)
{
	return injection->headers;
}

const char *injection_used(const struct injection *injection, size_t index)
{
	for (size_t i = 0; i < injection->count; i++) {
		if (injection->slots[i].is_used && index-- == 0)
			return injection->slots[i].credential->name;
	}
	return NULL;
}

static bool is_compressed(const char *name, const char *value)
{
	if (strcasecmp(name, "Content-Encoding") != 0 && strcasecmp(name, "Transfer-Encoding") != 0)
		return false;
	while (*(value += strspn(value, ", \t\r\n"))) {
		size_t size = strcspn(value, ", \t\r\n");

		if (!(size == strlen("identity") && !strncasecmp(value, "identity", size)) &&
		    !(size == strlen("chunked") && !strncasecmp(value, "chunked", size)))
			return true;
		value += size;
	}
	return false;
}

int injection_reply_header(struct injection *injection, const char *name, const char *value, char **ret,
			   struct fault *fault)
{
	if (injection_used(injection, 0) && is_compressed(name, value))
		return fault_say(
			fault, -EPROTO,
			"the server compressed its reply though asked not to, so it can't be checked for "
			"the secret");
	*ret = redactor_text(&injection->redactor, value);
	return *ret ? 0 : out_of_memory(fault);
}

int injection_reply_body(struct injection *injection, const void *data, size_t size, struct buffer *out)
{
	return redactor_feed(&injection->redactor, data, size, out);
}

int injection_reply_end(struct injection *injection, struct buffer *out)
{
	return redactor_end(&injection->redactor, out);
}
