#include "api/profiles.h"

#include <string.h>

#include "base/jsonx.h"
#include "fs/volume/expiry.h"
#include "fs/volume/profile.h"
#include "sched/jobs/errand.h"

struct setting {
	struct errand errand;
	char text[];
};

static int show_work(struct errand *errand)
{
	struct volume *volume = errand->scheduler->options.volume;
	AUTO(json_decref) json_t *description = NULL, *profile = NULL;
	AUTO(context_close) struct context *context = NULL;
	struct fault *fault = &errand->fault;
	struct holder holder;

	if (context_open_state(volume, errand->context, &context, fault) < 0 ||
	    context_describe(volume, errand->context, &description, fault) < 0 ||
	    profile_read(volume, errand->context, &profile, fault) < 0 ||
	    lease_read_holder(context, &holder, fault) < 0)
		return fault->code;
	errand->result =
		json_pack("{s:O, s:O, s:b}", "context", description, "profile", profile, "held_elsewhere",
			  holder.node[0] && strcmp(holder.node, errand->scheduler->node) != 0);
	return 0;
}

int profile_show_call(const struct call *call, struct fault *fault)
{
	return errand_start(call->scheduler, call->caller, call->params->context, show_work, fault);
}

static int set_work(struct errand *errand)
{
	const struct context_defaults *defaults = &errand->scheduler->context_defaults;
	struct volume *volume = errand->scheduler->options.volume;
	AUTO(context_close) struct context *context = NULL;
	struct fault *fault = &errand->fault;

	if (context_create(volume, errand->context, defaults, fault) < 0 ||
	    context_open(volume, errand->context, &context, fault) < 0 ||
	    profile_write(context, CONTAINER_OF(errand, struct setting, errand)->text, fault) < 0)
		return fault->code;
	context_note_use(context, defaults);
	return show_work(errand);
}

int profile_set_call(const struct call *call, struct fault *fault)
{
	size_t size = strlen(call->params->profile) + 1;
	struct setting *setting = errand_new_seated(sizeof(*setting) + size, call->scheduler, call->caller,
						    call->params->context, fault);

	if (!setting)
		return fault->code;
	memcpy(setting->text, call->params->profile, size);
	errand_send(&setting->errand, set_work, NULL);
	return 0;
}

static int list_work(struct errand *errand)
{
	const struct volume *volume = errand->scheduler->options.volume;
	AUTO(json_decref) json_t *profile = NULL;

	if (!errand->context[0])
		return profile_list(volume, &errand->result, &errand->fault);
	if (profile_read(volume, errand->context, &profile, &errand->fault) < 0)
		return errand->fault.code;
	errand->result =
		json_object_size(profile) ? json_pack("{s:O}", errand->context, profile) : json_object();
	return 0;
}

int profile_list_call(const struct call *call, struct fault *fault)
{
	return errand_start(call->scheduler, call->caller, call->params->context, list_work, fault);
}
