#include "support.h"

const twz_type list_type = TWZ_TYPE("list", 1, struct list);

// On Linux, each test has its objects in its own working directory.
__attribute__((constructor)) static void use_private_objects(void) {
    char folder[PATH_MAX], *objects;
    CHECK(getcwd(folder, sizeof folder));
    OK(asprintf(&objects, "LICORICE_OBJECTS=%s/objects", folder));
    OK(putenv(objects));
}

// The command line links only if the table of roles has an entry.
ROLE(nothing) {
    return 0;
}

bool same_id(twz_id first, twz_id second) {
    return first.low == second.low && first.high == second.high;
}

bool exists(twz_id id) {
    void *base = twz_open(id, NULL, TWZ_READ);
    EQUAL(base ? twz_close(base) : twz_error() - TWZ_NOT_FOUND, 0);
    return base;
}

struct list *new_list(long count) {
    struct list *list = twz_create(&list_type, &(struct list){.count = count}, 0);
    if (!list)
        fail(HERE, "%s", twz_error_text());
    return list;
}

int push(struct list *list, long value) {
    int status;
    TX_BEGIN(list) {
        struct node *node = TX_NEW(list, struct node);
        node->value = value;
        ptr_store(node->next, ptr_lea(list->first));
        ptr_store(list->first, node);
        TX_SET(list->count, list->count + 1);
    } TX_END(status);
    return status;
}

long allocations(const void *base) {
    twz_usage usage;
    EQUAL(twz_check(base, &usage), 0);
    return usage.allocations;
}
