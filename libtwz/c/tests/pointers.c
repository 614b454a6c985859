// Invariant pointers, the FOT and late-bound names.

#include "support.h"

TEST(a_pointer_to_another_object_works_through_any_mapping) {
    struct list *first = new_list(1), *second = new_list(2);
    REFUSED(ptr_lea(first->other), TWZ_OK);
    EQUAL(ptr_store(first->other, second), 0);
    EQUAL(ptr_store(second->other, second), 0);
    EQUAL(ptr_fot_index(first->other), 1);
    EQUAL(ptr_fot_index(second->other), 0);

    struct list *again = twz_open(twz_id_of(first), &list_type, TWZ_READ);
    CHECK(again != first);
    EQUAL(ptr_lea(ptr_lea(again->other)->other)->count, 2);
    EQUAL(ptr_store(again->other, NULL), TWZ_READ_ONLY);
    EQUAL(ptr_store(first->other, NULL), 0);
    REFUSED(ptr_lea(again->other), TWZ_OK);
}

TEST(allocating_and_linking_is_one_step_and_so_is_freeing) {
    struct list *list = new_list(0);
    struct node *node = ptr_alloc(list->first, &(struct node){.value = 9});
    CHECK(node == ptr_lea(list->first) && node->value == 9);
    EQUAL(ptr_alloc(node->next, NULL)->value, 0);
    EQUAL(allocations(list), 2);
    EQUAL(ptr_free(node->next), 0);
    for (int turn = 0; turn < 2; turn++)
        EQUAL(ptr_free(list->first), 0);
    CHECK(!ptr_lea(list->first));
    EQUAL(allocations(list), 0);
}

TEST(a_pointer_that_was_copied_out_of_its_object_is_refused) {
    struct list *list = new_list(0);
    EQUAL(push(list, 1), 0);
    struct list copy = *list;
    REFUSED(ptr_lea(copy.first), TWZ_NOT_IN_OBJECT);
    EQUAL(ptr_store(copy.other, list), TWZ_NOT_IN_OBJECT);
    EQUAL(ptr_store(list->other, &copy), TWZ_NOT_IN_OBJECT);
    REFUSED(twz_ptr_lea(NULL, 1, 1, 1), TWZ_NOT_IN_OBJECT);
    REFUSED(twz_ptr_lea((twz_ptr *)((char *)list + 1), 1, 1, 1), TWZ_INVALID);
}

TEST(a_corrupt_pointer_is_an_error) {
    struct list *list = new_list(0);
    uint64_t data_end = GIB - 64 * MIB;
    uint64_t corrupt[] = {8, PAGE + 1, data_end - 8, GIB - 8, 5UL << 40 | PAGE, 1UL << 40, UINT64_MAX};
    for (int each = 0; each < COUNT(corrupt); each++) {
        list->first.raw.bits = corrupt[each];
        REFUSED(ptr_lea(list->first), TWZ_CORRUPT);
    }
    list->first.raw.bits = data_end - 2 * sizeof(struct node);
    CHECK(ptr_lea_array(list->first, 2));
    REFUSED(ptr_lea_array(list->first, 3), TWZ_CORRUPT);
    REFUSED(ptr_lea_array(list->first, SIZE_MAX / 8), TWZ_CORRUPT);
}

TEST(retargeting_reaches_a_process_that_has_the_old_target_cached) {
    struct list *list = new_list(0), *old = new_list(1), *new = new_list(2);
    twz_target target = {.id = twz_id_of(new)};
    EQUAL(ptr_retarget(list->other, &target), TWZ_INVALID);
    EQUAL(ptr_store(list->other, old), 0);
    EQUAL(ptr_lea(list->other)->count, 1);
    EXITS(CHILD(EQUAL(ptr_retarget(list->other, &target), 0)), 0);
    EQUAL(ptr_lea(list->other)->count, 2);

    target.protection = TWZ_READ;
    int evaluations = 0;
    EQUAL(ptr_retarget(list[evaluations++].other, &target), 0);
    EQUAL(evaluations, 1);
    EQUAL(push(ptr_lea(list->other), 1), TWZ_READ_ONLY);
}

TEST(a_path_is_looked_up_when_the_pointer_is_loaded) {
    struct list *list = new_list(0);
    EQUAL(ptr_bind(list->other, &(twz_target){.name = "later"}, &list_type), 0);
    REFUSED(ptr_lea(list->other), TWZ_NOT_FOUND);
    CHECK(twz_open_or_create("later", &(twz_type)TWZ_TYPE("number", 1, long), NULL));
    REFUSED(ptr_lea(list->other), TWZ_WRONG_TYPE);
    EQUAL(twz_unlink("later"), 0);
    CHECK(twz_open_or_create("later", &list_type, &(struct list){.count = 8}));
    EQUAL(ptr_lea(list->other)->count, 8);
    EQUAL(ptr_bind(list->other, &(twz_target){.name = ""}, NULL), TWZ_INVALID);
}

static int find_favourite(const char *name, twz_id *id, void *favourite) {
    *id = twz_id_of(favourite);
    return strcmp(name, "favourite");
}

TEST(a_resolver_in_c_finds_the_target) {
    struct list *list = new_list(0);
    twz_target target = {.name = "nobody", .resolver = "test"};
    EQUAL(ptr_bind(list->other, &target, &list_type), 0);
    REFUSED(ptr_lea(list->other), TWZ_NOT_FOUND);
    CHECK(strstr(twz_error_text(), "resolver"));
    EQUAL(twz_resolver_register("test", find_favourite, new_list(6)), 0);
    EQUAL(twz_resolver_register("test", find_favourite, NULL), TWZ_EXISTS);
    REFUSED(ptr_lea(list->other), TWZ_NOT_FOUND);
    target.name = "favourite";
    EQUAL(ptr_retarget(list->other, &target), 0);
    EQUAL(ptr_lea(list->other)->count, 6);
}
