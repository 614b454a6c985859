// The list that libtwz's tests in C work on. The checks and the command line are those of the POSIX tests.

#pragma once

#include "test.h"

#include <twz.h>

struct node {
    long value;
    TWZ_PTR(struct node) next;
};

struct list {
    long count;
    TWZ_PTR(struct node) first;
    TWZ_PTR(struct list) other;
};

extern const twz_type list_type;

// The call returns NULL, for this reason.
#define REFUSED(call, code) (CHECK(!(call)), EQUAL(twz_error(), code))
#define SAME_ID(first, second) CHECK(same_id(first, second))

bool same_id(twz_id first, twz_id second);
bool exists(twz_id id);
// A volatile list with this count and no nodes.
struct list *new_list(long count);
// Adds a node at the front, in a transaction.
int push(struct list *list, long value);
// How many allocations the object has, after checking it.
long allocations(const void *base);
