/* Loaded rules: rules-load.c makes them, and rules.c asks them. */
#pragma once

#include "sched/egress/rules.h"

/* In the order in which they are tried. */
enum kind {
	KIND_DENIED,
	KIND_NOT_FETCHED,
	KIND_BLOCKED,
	KIND_DOMAIN,
	KIND_FETCHED,
	KIND_ENDPOINT,
	KIND_REGISTRY,
	KIND_REMOTE,
	KIND_GRANTED,
	KIND_WITHDRAWN, /* allows nothing */
	KIND_COUNT,
};

/* Its key in the plan, and what stands around a rule's text in a verdict. */
extern const struct rule_kind {
	const char *key, *before, *after;
} rule_kinds[KIND_COUNT];

struct rule {
	enum kind kind;
	char *text;
	char *repositories; /* the pattern for paths of a remote that has no git limit, without ".git" */
	struct endpoint endpoint;
};

struct listener {
	struct address address;
	int port;
};

struct net_rules {
	struct rule *items;
	size_t count;
	bool allows_public, is_web_disabled, is_declared_only;
	struct listener *listeners;
	size_t listener_count;
	struct address *locals;
	size_t local_count;
};

#define RULES_EACH(rule, rules)                                                                              \
	for (const struct rule *(rule) = (rules)->items; (rule) < (rules)->items + (rules)->count; (rule)++)
