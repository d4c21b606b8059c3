/* An intrusive, circular, doubly linked list. The head is a node that holds no item. */
#ifndef NT_COMMON_LIST_H
#define NT_COMMON_LIST_H

#include "common/util.h"

typedef struct nt_list {
    struct nt_list *prev;
    struct nt_list *next;
} nt_list;

static inline void nt_list_init(nt_list *head)
{
    head->prev = head;
    head->next = head;
}

static inline bool nt_list_is_empty(const nt_list *head)
{
    return head->next == head;
}

static inline void nt_list_append(nt_list *head, nt_list *node)
{
    node->prev = head->prev;
    node->next = head;
    head->prev->next = node;
    head->prev = node;
}

/* Removing a node twice is harmless. */
static inline void nt_list_remove(nt_list *node)
{
    node->prev->next = node->next;
    node->next->prev = node->prev;
    nt_list_init(node);
}

/* Declares `item`, a `type *`, for each node in turn. The body may remove `item`, and no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type and a declarator take no parentheses */
#define NT_LIST_FOR_EACH(type, item, head, member)                                                 \
    for (type *item = NT_CONTAINER_OF((head)->next, type, member), *item##_next = NULL;            \
         (char *)item + offsetof(type, member) != (const char *)(head) &&                          \
         (item##_next = NT_CONTAINER_OF(item->member.next, type, member), true);                   \
         item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
