/* An intrusive, circular, doubly linked list. A zeroed node counts as unlinked. */
#pragma once

#include <stdbool.h>

#include "base/cleanup.h"

struct list {
	struct list *next, *prev;
};

static inline void list_init(struct list *head)
{
	head->next = head->prev = head;
}

/* For a head: it has no members. For a member's node: it is on no list. */
static inline bool list_is_empty(const struct list *list)
{
	return !list->next || list->next == list;
}

static inline void list_append(struct list *head, struct list *node)
{
	node->next = head;
	node->prev = head->prev;
	head->prev->next = node;
	head->prev = node;
}

/* Does nothing to a node that is on no list. */
static inline void list_remove(struct list *node)
{
	if (!node->next)
		return;
	node->prev->next = node->next;
	node->next->prev = node->prev;
	node->next = node->prev = NULL;
}

static inline void *list_member(const struct list *head, struct list *node, size_t offset)
{
	return node == head ? NULL : (char *)node - offset;
}

/* NULL for an empty list. */
#define LIST_FRONT(head, type, member) ((type *)list_member((head), (head)->next, offsetof(type, member)))

/* Declares item. The body may remove or free item, but no other member. */
#define LIST_EACH(item, head, type, member)                                                                  \
	for (__typeof__(type) *(item) = LIST_FRONT(head, type, member), *item##_next = NULL;                 \
	     (item) && (item##_next = list_member((head), (item)->member.next, offsetof(type, member)), 1);  \
	     (item) = item##_next)
