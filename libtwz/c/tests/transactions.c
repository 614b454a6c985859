// Transactions and consistent reads.

#include "support.h"

TEST(an_abort_undoes_writes_allocations_and_frees) {
    struct list *list = new_list(0);
    EQUAL(push(list, 1), 0);
    int status;
    TX_BEGIN(list) {
        TX_FREE(ptr_lea(list->first));
        TX_FREE(NULL);
        TX_ADD(*list);
        *list = (struct list){.count = 99};
        TX_NEW_ARRAY(list, long, 10000)[9999] = 1;
        TX_ABORT();
        fail(HERE, "the block went on");
    } TX_END(status);
    EQUAL(status, TWZ_ABORTED);
    EQUAL(twz_error(), TWZ_ABORTED);
    CHECK(list->count == 1 && ptr_lea(list->first)->value == 1);
    EQUAL(allocations(list), 1);
}

TEST(an_inner_block_is_a_savepoint) {
    struct list *list = new_list(0);
    for (int outer_code = -1; outer_code <= 0; outer_code++) {
        int outer, inner = 0;
        TX_BEGIN(list) {
            TX_CHECK(push(list, 1));
            TX_BEGIN(list) {
                TX_CHECK(push(list, 2));
                TX_CHECK(-7);
            } TX_END(inner);
            CHECK(list->count == 1 && ptr_lea(list->first)->value == 1);
            TX_CHECK(outer_code);
        } TX_END(outer);
        CHECK(inner == -7 && outer == outer_code);
        EQUAL(list->count, 1 + outer_code);
        EQUAL(allocations(list), 1 + outer_code);
    }
}

static int leave_by_return(struct list *list) {
    int status;
    TX_BEGIN(list) {
        TX_SET(list->count, 1);
        TX_BEGIN(list) {
            return push(list, 1);
        } TX_END(status);
    } TX_END(status);
    return status;
}

TEST(jumping_out_of_a_block_rolls_it_back_and_unlocks) {
    struct list *list = new_list(0);
    EQUAL(leave_by_return(list), 0);
    int status = -1, turn;
    for (turn = 0; turn < 5; turn++)
        TX_BEGIN(list) {
            TX_SET(list->count, 2);
            if (turn == 3)
                break;
            continue;
        } TX_END(status);
    CHECK(turn == 3 && status == -1 && list->count == 0);
    EXITS(CHILD(EQUAL(push(list, 1), 0)), 0);
}

TEST(a_failure_that_the_program_overlooks_still_stops_the_commit) {
    struct list *list = new_list(0);
    list->first.raw.bits = 3;
    EQUAL(push(list, 1), TWZ_CORRUPT);
    CHECK(strstr(twz_error_text(), "misaligned"));
    CHECK(list->first.raw.bits == 3 && list->count == 0);
    EQUAL(allocations(list), 0);
}

// The status of a block that does nothing else.
#define STATUS_OF(list, statement)                                                                          \
    ({                                                                                                      \
        int status;                                                                                         \
        TX_BEGIN(list) { statement; } TX_END(status);                                                       \
        status;                                                                                             \
    })

TEST(bad_changes_are_refused) {
    struct list *list = new_list(0), *reader = twz_open(twz_id_of(list), &list_type, TWZ_READ);
    struct node *node = ptr_alloc(list->first, NULL);
    long local = 0;
    EQUAL(STATUS_OF(list, TX_SET(local, 1)), TWZ_NOT_IN_OBJECT);
    EQUAL(STATUS_OF(list, TX_ADD_RANGE(list, SIZE_MAX)), TWZ_NOT_IN_OBJECT);
    EQUAL(STATUS_OF(list, TX_NEW_ARRAY(list, long, GIB / 8)), TWZ_NO_SPACE);
    EQUAL(STATUS_OF(list, TX_NEW_ARRAY(list, long, SIZE_MAX / 4 + 2)), TWZ_NO_SPACE);
    EQUAL(STATUS_OF(list, CHECK(!twz_tx_alloc(list, 1, 8, 3))), TWZ_INVALID);
    EQUAL(STATUS_OF(list, TX_FREE(node); TX_FREE(node)), TWZ_NOT_ALLOCATED);
    EQUAL(STATUS_OF(list, TX_FREE(&node->next)), TWZ_NOT_ALLOCATED);
    EQUAL(STATUS_OF(list, TX_CHECK(TWZ_AGAIN)), TWZ_INVALID);
    EQUAL(STATUS_OF(reader, fail(HERE, "the block began")), TWZ_READ_ONLY);
    EQUAL(twz_tx_add(list, 8), TWZ_NO_TRANSACTION);
    EQUAL(twz_block_end(0), TWZ_NO_TRANSACTION);
    CHECK(local == 0 && allocations(list) == 1);
}

TEST(an_object_is_created_and_released_with_the_transaction) {
    struct list *list = twz_open_or_create("list", &list_type, NULL), *new = NULL;
    twz_id id = {0};
    EQUAL(STATUS_OF(list, EQUAL(STATUS_OF(list, id = twz_id_of(TX_CREATE(list, &list_type, NULL))), 0); TX_ABORT()), TWZ_ABORTED);
    CHECK(!exists(id));

    EQUAL(STATUS_OF(list, ptr_store(list->other, new = TX_CREATE(list, &list_type, NULL))), 0);
    id = twz_id_of(new);
    EQUAL(twz_close(new), 0);
    EQUAL(STATUS_OF(list, TX_RELEASE(list, id); TX_ABORT()), TWZ_ABORTED);
    CHECK(exists(id));
    EQUAL(STATUS_OF(list, TX_RELEASE(list, id); ptr_store(list->other, NULL)), 0);
    CHECK(!exists(id));
}

TEST(the_transaction_of_a_killed_process_is_undone_in_every_object) {
    struct list *first = twz_open_or_create("first", &list_type, NULL);
    struct list *second = twz_open_or_create("second", &list_type, NULL);
    DIES(CHILD(STATUS_OF(first, TX_CHECK(push(first, 1)); TX_CHECK(push(second, 1)); raise(SIGKILL))), SIGKILL);
    EQUAL(push(second, 2) | push(first, 2), 0);
    CHECK(first->count == 1 && second->count == 1);
    EQUAL(allocations(first) + allocations(second), 2);
}

enum { MOVES = 500 };

static void *move_counts(void *argument) {
    struct list **pair = argument;
    for (int move = 0; move < MOVES; move++) {
        int status;
        TX_BEGIN(pair[0]) {
            TX_SET(pair[0]->count, pair[0]->count - 1);
            sched_yield();
            TX_CHECK(push(pair[1], move));
        } TX_END(status);
        EQUAL(status, 0);
    }
    return NULL;
}

TEST(threads_that_lock_in_opposite_orders_both_finish) {
    struct list *lists[] = {new_list(0), new_list(0), NULL};
    lists[2] = lists[0];
    pthread_t other;
    EQUAL(pthread_create(&other, NULL, move_counts, lists + 1), 0);
    move_counts(lists);
    EQUAL(pthread_join(other, NULL), 0);
    for (int each = 0; each < 2; each++)
        CHECK(lists[each]->count == 0 && allocations(lists[each]) == MOVES);
}

TEST(a_read_runs_again_until_no_transaction_got_in_its_way) {
    struct list *list = new_list(0), *reader = twz_open(twz_id_of(list), &list_type, TWZ_READ);
    long runs = 0, count = 0, value = 0;
    int status;
    READ_BEGIN(reader) {
        count = reader->count;
        if (++runs <= 12)
            EXITS(CHILD(EQUAL(push(list, runs), 0)), 0);
        value = ptr_lea(reader->first)->value;
        TX_CHECK(count == value ? 0 : -1);
    } READ_END(status);
    CHECK(status == 0 && runs == 13 && value == 12);
}

static void push_at_exit(void *list) {
    EQUAL(push(NULL, 0), TWZ_NOT_IN_OBJECT);
    EQUAL(push(list, 2), 0);
}

static void *push_now_and_at_exit(void *list) {
    EQUAL(push(NULL, 0), TWZ_NOT_IN_OBJECT);
    EQUAL(push(list, 1), 0);
    pthread_key_t key;
    EQUAL(pthread_key_create(&key, push_at_exit), 0);
    EQUAL(pthread_setspecific(key, list), 0);
    return NULL;
}

TEST(a_threads_destructor_can_run_a_transaction) {
    struct list *list = new_list(0);
    pthread_t thread;
    EQUAL(pthread_create(&thread, NULL, push_now_and_at_exit, list), 0);
    EQUAL(pthread_join(thread, NULL), 0);
    EQUAL(list->count, 2);
}

TEST(a_read_that_took_the_lock_and_ran_again_lets_go_of_it) {
    struct list *list = new_list(0), *other = new_list(0);
    int runs = 0, status, inner = 0;
    READ_BEGIN(list) {
        // After eight spoiled runs it is a transaction, which then comes to an object that another has changed.
        if (++runs <= 8)
            EXITS(CHILD(EQUAL(push(list, runs) | push(other, runs), 0)), 0);
        else
            READ_BEGIN(other) {} READ_END(inner);
    } READ_END(status);
    CHECK(status == 0 && inner == 0 && runs == 10);
    EXITS(CHILD(alarm(20); EQUAL(push(list, 0) | push(other, 0), 0)), 0);
}

TEST(a_rollback_closes_no_other_object_in_place_of_one_that_was_closed_already) {
    struct list *list = new_list(0), *later = NULL;
    int status;
    TX_BEGIN(list) {
        EQUAL(twz_close(TX_CREATE(list, &list_type, NULL)), 0);
        later = new_list(7);
        TX_ABORT();
    } TX_END(status);
    EQUAL(status, TWZ_ABORTED);
    EQUAL(twz_close(later), 0);
}
