// PMDK's side of `cargo xtask bench pointers`. It does the work of src/ with libpmemobj, and prints the same rows.

#include <libpmemobj.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

// These agree with src/main.rs.
enum { SPREAD = 8, NEAR_NODES = 256, FAR_NODES = 1 << 24, NEAR_STEPS = 1 << 24, FAR_STEPS = 1 << 20 };
enum { CHEAP_ROUNDS = 1 << 24, DURABLE_ROUNDS = 1 << 16, MAPPING_ROUNDS = 1 << 8 };

struct node {
    PMEMoid next;
    uint64_t padding[2];
};

struct ledger {
    uint64_t lines[4][8];
    PMEMoid records[DURABLE_ROUNDS];
};

static _Noreturn void fail(const char *what) {
    fprintf(stderr, "pmdk: %s: %s\n", what, pmemobj_errormsg());
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

#define MEASURE(name, rounds, ...)                                                                          \
    do {                                                                                                    \
        double start = now();                                                                               \
        for (long round = 0; round < (rounds); round++) {                                                   \
            __VA_ARGS__;                                                                                    \
        }                                                                                                   \
        printf("%s\tPMDK\t%f\n", name, (now() - start) / (rounds));                                         \
    } while (0)

// The compiler must compute the value, and may assume nothing of it or of memory afterwards.
#define OPAQUE(value) __asm__ volatile("" : "+r"(value)::"memory")

static PMEMobjpool *create_pool(const char *path, size_t size) {
    PMEMobjpool *pool = pmemobj_create(path, "bench", size + (32 << 20), 0600);
    if (pool == NULL) fail(path);
    return pool;
}

// A pool with no name, and its root.
static PMEMoid create_root(size_t size, size_t heap) {
    PMEMoid root = pmemobj_root(create_pool("pool", size + heap), size);
    if (OID_IS_NULL(root)) fail("pmemobj_root");
    unlink("pool");
    return root;
}

static void close_pool(PMEMoid root) { pmemobj_close(pmemobj_pool_by_oid(root)); }

// The same order as in src/chase.rs.
static uint32_t *shuffled(uint32_t count) {
    uint32_t *order = malloc(count * sizeof *order);
    uint64_t state = 1;
    for (uint32_t index = 0; index < count; index++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        uint32_t other = (state >> 32) % (index + 1);
        order[index] = order[other];
        order[other] = index;
    }
    return order;
}

static void chase(const char *name, uint32_t nodes, uint32_t pools, long steps) {
    PMEMoid roots[SPREAD];
    uint32_t each = nodes / pools, room = each < NEAR_NODES ? NEAR_NODES : each, *order = shuffled(each);
    for (uint32_t pool = 0; pool < pools; pool++) roots[pool] = create_root(room * sizeof(struct node), 0);
#define NODE(step)                                                                                          \
    ((PMEMoid){roots[(step) % pools].pool_uuid_lo,                                                          \
               roots[(step) % pools].off +                                                                  \
                   ((step) % pools * each + order[(step) / pools]) % room * sizeof(struct node)})
    for (uint32_t step = 0; step < nodes; step++)
        ((struct node *)pmemobj_direct(NODE(step)))->next = NODE((step + 1) % nodes);
    struct node *node = pmemobj_direct(NODE(0));
    MEASURE(name, steps, node = pmemobj_direct(node->next));
    if (node != pmemobj_direct(NODE(steps % nodes))) fail("the chase went astray");
    free(order);
    for (uint32_t pool = 0; pool < pools; pool++) close_pool(roots[pool]);
}

static void primitives(void) {
    PMEMoid home = create_root(sizeof(struct node), 0), other = create_root(sizeof(struct node), 0);
    struct node *node = pmemobj_direct(home), *target = pmemobj_direct(other);
    void *loaded;
    node->next = home;
    MEASURE("load, inside an object", CHEAP_ROUNDS, loaded = pmemobj_direct(node->next); OPAQUE(loaded));
    node->next = other;
    MEASURE("load, across objects, cached", CHEAP_ROUNDS, loaded = pmemobj_direct(node->next); OPAQUE(loaded));
    // It caches one pool, so going back and forth misses every time.
    target->next = home;
    MEASURE("load, across objects, not cached", CHEAP_ROUNDS,
            loaded = pmemobj_direct((round & 1 ? node : target)->next);
            OPAQUE(loaded));
    MEASURE("store, inside an object", CHEAP_ROUNDS, node->next = pmemobj_oid(node); OPAQUE(node));
    MEASURE("store, across objects", CHEAP_ROUNDS, node->next = pmemobj_oid(target); OPAQUE(node));
    close_pool(home);
    close_pool(other);

    pmemobj_close(create_pool("pool", 0));
    MEASURE("open and close, on Linux", MAPPING_ROUNDS, {
        PMEMobjpool *pool = pmemobj_open("pool", "bench");
        if (pool == NULL) fail("pmemobj_open");
        pmemobj_close(pool);
    });
    unlink("pool");
}

static void increment(PMEMobjpool *pool, struct ledger *ledger, int lines) {
    if (pmemobj_tx_begin(pool, NULL, TX_PARAM_NONE) != 0) fail("pmemobj_tx_begin");
    for (int line = 0; line < lines; line++) {
        pmemobj_tx_add_range_direct(ledger->lines[line], sizeof(uint64_t));
        ledger->lines[line][0]++;
    }
    pmemobj_tx_commit();
    if (pmemobj_tx_end() != 0) fail("pmemobj_tx_end");
}

static int construct(PMEMobjpool *pool, void *place, void *round) {
    for (int word = 0; word < 8; word++) ((uint64_t *)place)[word] = *(long *)round;
    // The allocator fences before it links.
    pmemobj_flush(pool, place, 64);
    return 0;
}

static void durable(void) {
    PMEMoid root = create_root(sizeof(struct ledger), 32 << 20);
    PMEMobjpool *pool = pmemobj_pool_by_oid(root);
    struct ledger *ledger = pmemobj_direct(root);
    MEASURE("transaction, one word", DURABLE_ROUNDS, increment(pool, ledger, 1));
    MEASURE("transaction, a word in each of four lines", DURABLE_ROUNDS, increment(pool, ledger, 4));
    if (ledger->lines[0][0] != 2 * DURABLE_ROUNDS) fail("a transaction was lost");
    // The first pass takes the page faults.
    for (long round = 0; round < DURABLE_ROUNDS; round++)
        if (pmemobj_alloc(pool, &ledger->records[round], 64, 0, construct, &round) != 0) fail("pmemobj_alloc");
    MEASURE("unlink and free 64 bytes", DURABLE_ROUNDS, pmemobj_free(&ledger->records[round]));
    MEASURE("allocate, construct and link 64 bytes", DURABLE_ROUNDS,
            if (pmemobj_alloc(pool, &ledger->records[round], 64, 0, construct, &round) != 0) fail("pmemobj_alloc"));
    close_pool(root);
}

int main(void) {
    primitives();
    chase("chase in L1, inside an object", NEAR_NODES, 1, NEAR_STEPS);
    chase("chase in L1, across objects", NEAR_NODES, SPREAD, NEAR_STEPS);
    chase("chase in 512 MiB, inside an object", FAR_NODES, 1, FAR_STEPS);
    chase("chase in 512 MiB, across objects", FAR_NODES, SPREAD, FAR_STEPS);
    durable();
}
