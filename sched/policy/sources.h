/* sources.json: the packages, remotes and domains that an agent may use. */
#pragma once

#include "sched/policy/judgement.h"

struct sources;

/* Reads dir/sources.json. If that is missing, *ret is NULL. */
int sources_load(const char *dir, struct sources **ret, struct fault *fault);
void sources_free(struct sources *sources);
DEFINE_AUTO(sources, sources_free)

/* runtime.interpreters.python, or NULL. */
const char *sources_python(const struct sources *sources);

/* NAME=value for each job, such as PIP_INDEX_URL. It ends with NULL. */
char *const *sources_env(const struct sources *sources);

/* The text of this file for each job, or NULL. Cargo looks for one in every folder above its own. */
#define SOURCES_CARGO_PATH "/.cargo/config.toml"
const char *sources_cargo_config(const struct sources *sources);
