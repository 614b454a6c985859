// Creating, opening and naming objects; errors.

#include "support.h"

#include <sched.h>

TEST(a_named_object_is_found_again_by_another_process) {
    struct list initial = {.count = 40};
    EXITS(CHILD(EQUAL(push(twz_open_or_create("list", &list_type, &initial), 7), 0)), 0);
    struct list *list = twz_open_or_create("list", &list_type, NULL);
    EQUAL(list->count, 41);
    EQUAL(ptr_lea(list->first)->value, 7);

    twz_id id;
    EQUAL(twz_lookup("list", &id), 0);
    SAME_ID(id, twz_id_of(ptr_lea(list->first)));
    EQUAL(twz_link("list", id), TWZ_EXISTS);
    EQUAL(twz_close(list), 0);
    CHECK(exists(id));
    EQUAL(twz_unlink("list"), 0);
    CHECK(!exists(id));
    REFUSED(twz_open_path("list", &list_type, TWZ_READ), TWZ_NOT_FOUND);
}

TEST(opening_checks_the_name_the_version_and_the_size) {
    twz_id id = twz_id_of(new_list(3));
    twz_type others[] = {TWZ_TYPE("lost", 1, struct list), TWZ_TYPE("list", 2, struct list), TWZ_TYPE("list", 1, long)};
    const char *causes[] = {"another type", "version", "bytes"};
    for (int each = 0; each < COUNT(others); each++) {
        REFUSED(twz_open(id, &others[each], TWZ_READ), TWZ_WRONG_TYPE);
        CHECK(strstr(twz_error_text(), causes[each]));
    }
    // Rust derives the same ID from the name: FNV-1a over its length and its bytes.
    uint64_t hash = 0xcbf29ce484222325;
    for (int each = 0; each < 12; each++)
        hash = (hash ^ "\4\0\0\0\0\0\0\0list"[each]) * 0x100000001b3;
    CHECK(twz_open(id, &(twz_type){"any name", 1, sizeof(struct list), hash}, TWZ_READ));
    EQUAL(((struct list *)twz_open(id, NULL, TWZ_READ))->count, 3);
    make_file("text", "no object");
    REFUSED(twz_open_or_create("text", &list_type, NULL), TWZ_WRONG_TYPE);
    SAME_TEXT(content_of("text"), "no object");
}

TEST(an_object_lasts_while_a_tie_or_its_choice_keeps_it) {
    struct list *anchor = new_list(0), *tied = new_list(0), *kept = twz_create(&list_type, NULL, TWZ_UNTIL_DELETED);
    twz_id tied_id = twz_id_of(tied), kept_id = twz_id_of(kept);
    EQUAL(twz_tie(tied_id, twz_id_of(anchor)), 0);
    EQUAL(twz_close(tied) | twz_close(kept), 0);
    CHECK(exists(tied_id) && exists(kept_id));
    EQUAL(twz_untie(tied_id, twz_id_of(anchor)), 0);
    EQUAL(twz_delete(twz_open(kept_id, &list_type, TWZ_WRITE)), 0);
    CHECK(!exists(tied_id) && !exists(kept_id));
}

TEST(an_id_goes_to_text_and_back) {
    char text[TWZ_ID_TEXT_SIZE];
    twz_id id = {0xab, 1}, parsed;
    SAME_TEXT(twz_id_format(id, text), "000000000000000100000000000000ab");
    EQUAL(twz_id_parse(text, &parsed), 0);
    SAME_ID(parsed, id);
    EQUAL(twz_id_parse("ab", &parsed), TWZ_INVALID);
}

TEST(a_store_to_a_persistent_object_can_be_made_durable_by_hand) {
    struct list *list = twz_create(&list_type, NULL, TWZ_PERSISTENT);
    list->count = 5;
    EQUAL(twz_persist(&list->count, sizeof list->count), 0);
    EQUAL(twz_barrier(list), 0);
    EQUAL(twz_persist(list, GIB), TWZ_NOT_IN_OBJECT);
    EQUAL(twz_persist(&list, sizeof list), TWZ_NOT_IN_OBJECT);
    EQUAL(twz_barrier(&list), TWZ_NOT_IN_OBJECT);
}

// A counter of the pager's, or -1 where the store is not on a disk.
static long disk_counter(const char *name) {
    char line[128], format[64];
    long value = -1;
    snprintf(format, sizeof format, "%s: %%ld", name);
    FILE *info = access("/bin/twz", X_OK) == 0 ? popen("/bin/twz info", "r") : NULL;
    while (info && fgets(line, sizeof line, info))
        sscanf(line, format, &value);
    if (info)
        pclose(info);
    return value;
}

TEST(hints_order_evict_and_prefetch_pages_without_changing_them) {
    enum { PAGES = 32, SIZE = PAGES * 4096 };
    char *bytes = twz_create(&(twz_type){"bytes", 1, SIZE, 0}, NULL, TWZ_PERSISTENT);
    struct list *later = twz_create(&list_type, NULL, TWZ_PERSISTENT);
    memset(bytes, 7, SIZE);
    EQUAL(twz_persist(bytes, SIZE), 0);
    EQUAL(twz_order(bytes), 0);
    EQUAL(push(later, 1), 0);
    // Only what the disk has can leave memory, and then has to be read.
    EQUAL(twz_evict(bytes, SIZE), 0);
    long reads = disk_counter("disk_reads");
    EQUAL(twz_prefetch(bytes, SIZE), 0);
    while (reads >= 0 && disk_counter("disk_reads") < reads + PAGES - 1)
        sched_yield();
    for (int each = 0; each < SIZE; each++)
        EQUAL(bytes[each], 7);
    EQUAL(twz_prefetch(bytes, GIB), TWZ_NOT_IN_OBJECT);
    EQUAL(twz_evict(&later, sizeof later), TWZ_NOT_IN_OBJECT);
    EQUAL(twz_order(&later), TWZ_NOT_IN_OBJECT);
}

TEST(bad_arguments_are_errors) {
    struct list *list = new_list(0);
    twz_id id = twz_id_of(list);
    REFUSED(twz_create(NULL, NULL, 0), TWZ_INVALID);
    SAME_TEXT(twz_error_text(), "the type is NULL");
    REFUSED(twz_create(&(twz_type){0}, NULL, 0), TWZ_INVALID);
    REFUSED(twz_create(&(twz_type){"\xff", 1, 8, 0}, NULL, 0), TWZ_INVALID);
    REFUSED(twz_create(&(twz_type){"huge", 1, UINT64_MAX, 0}, NULL, 0), TWZ_NO_SPACE);
    REFUSED(twz_create(&list_type, NULL, TWZ_WRITE), TWZ_INVALID);
    REFUSED(twz_open(id, &list_type, TWZ_PERSISTENT), TWZ_INVALID);
    REFUSED(twz_open((twz_id){0}, &list_type, TWZ_READ), TWZ_NOT_FOUND);
    REFUSED(twz_open_or_create(NULL, &list_type, NULL), TWZ_INVALID);
    REFUSED(twz_open_or_create("no/folder", &list_type, NULL), TWZ_NOT_FOUND);
    EQUAL(twz_lookup("list", NULL), TWZ_INVALID);
    SAME_ID(twz_id_of(&id), (twz_id){0});
    EQUAL(twz_close(NULL), TWZ_INVALID);
    EQUAL(twz_close(&list->first), TWZ_INVALID);
    EQUAL(twz_close(list), 0);
    EQUAL(twz_close(list), TWZ_INVALID);
    EQUAL(twz_check(list, NULL), TWZ_INVALID);
    EQUAL(push(list, 1), TWZ_NOT_IN_OBJECT);
    EQUAL(push(NULL, 1), TWZ_NOT_IN_OBJECT);
}

TEST(every_code_has_a_text_of_its_own) {
    for (int code = -1; code <= TWZ_AGAIN; code++)
        for (int other = code + 1; other <= TWZ_AGAIN + 1; other++)
            CHECK(strcmp(twz_strerror(code), twz_strerror(other)) != 0);
    SAME_TEXT(twz_strerror(TWZ_AGAIN + 1), "unknown error");
    SAME_TEXT(twz_error_text(), "no error");
}
