/*
 * What the daemon and process 1 say over their SOCK_SEQPACKET pair. The daemon
 * sends orders; process 1 answers with whole struct sandbox_event. An order's
 * strings travel in a memfd, so that sending never waits, whatever their size.
 * Each string there is a tag byte, its text and a NUL.
 */
#pragma once

#include "sched/sandbox/sandbox.h"

#define CHANNEL_FD 3 /* in process 1 */
#define CHANNEL_STRINGS_MAX (4 * SANDBOX_COMMAND_MAX)

enum order_kind {
	ORDER_BUILD,
	ORDER_LIMIT, /* has a form of its own: see limit-entry.h */
	ORDER_RUN,
	ORDER_STOP,
	ORDER_SIGNAL,
	ORDER_RESIZE,
};

enum order_tag {
	TAG_VIEW = 'm', /* without it, a socket follows the order, by io_send_fd, and brings the view */
	TAG_VIEW_ROOT = 'R',
	TAG_VOLUME = 'v',
	TAG_CONTEXT = 'c',
	TAG_BIND = 'B',
	TAG_PATH = 'p',
	TAG_BIN = 'b',
	TAG_ENV = 'e',
	TAG_HIDDEN = 'h',
	TAG_DENIED_PROGRAM = 'x',
	TAG_DENIED_PATH = 'd',
	TAG_FILE = 'f',
	TAG_TRUST = 't',
	TAG_SYSTEM = 'y',
	TAG_RUNTIME = 'r',
	TAG_SCRIPT = 's',
	TAG_ARGUMENT = 'a',
};

struct order {
	enum order_kind kind;
	bool drop_groups;         /* ORDER_BUILD */
	enum isolation isolation; /* ORDER_BUILD */
	unsigned required_layers; /* ORDER_BUILD */
	enum tree_use tree_use;   /* ORDER_BUILD. With TREE_COPY the tree follows, by io_send_fd. */
	int64_t grace_ms;         /* ORDER_BUILD: for stragglers. ORDER_RUN: for a job that is stopped. */
	struct terminal_size terminal;  /* ORDER_RUN, ORDER_RESIZE */
	int signal;                     /* ORDER_SIGNAL */
	bool has_input;                 /* ORDER_RUN */
	bool is_background;             /* ORDER_RUN */
	int64_t timeout_ms;             /* ORDER_RUN */
	char nonce[SANDBOX_NONCE_SIZE]; /* ORDER_RUN; kept out of the memfd, which bash may be given */
};

struct order_strings {
	char *data;
	size_t size;
	int fd; /* the memfd, on the receiving side */
};

/* Both return a negative errno, -E2BIG past CHANNEL_STRINGS_MAX. A NULL list is empty. */
int order_strings_add(struct order_strings *strings, enum order_tag tag, const char *text);
int order_strings_add_list(struct order_strings *strings, enum order_tag tag, char *const *list);

/* The first string with this tag, or NULL. */
char *order_strings_find(const struct order_strings *strings, enum order_tag tag);

/* All of them: a malloc'd list that ends with NULL and points into strings. NULL without memory. */
char **order_strings_list(const struct order_strings *strings, enum order_tag tag);

/* Never waits. strings may be NULL. */
int channel_send_order(int fd, const struct order *order, const struct order_strings *strings);

/* Waits for one order. -EPIPE: the daemon is gone. */
int channel_receive_order(int fd, struct order *ret, struct order_strings *ret_strings);

int channel_send_event(int fd, const struct sandbox_event *event);

/* tree_fd may be -1. */
int channel_send_ready(int fd, const struct sandbox_event *event, int tree_fd);

/* Returns as sandbox_next_event does. tree_fd is optional: if it is -1, it gets the tree that came along. */
int channel_receive_event(int fd, struct sandbox_event *ret, int *tree_fd);
