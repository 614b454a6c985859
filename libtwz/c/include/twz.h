// libtwz for C: typed objects, invariant pointers and transactions. docs/c.md is the manual.
//
// A call that returns `int` gives 0 or an error code. One that returns a pointer gives NULL on failure, and
// twz_error() has the code. A "place" is any address in the data of an open object, or of one that was reached from
// it through pointers. The macros need GNU C, as gcc and clang speak it.

#ifndef TWZ_H
#define TWZ_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TWZ_MUST_USE_ __attribute__((warn_unused_result))

// ---- Errors ----

// Later releases may add codes, and never change these. Negative numbers are free for programs to use, and
// those from 100 on are other headers'.
enum {
    TWZ_OK = 0,
    TWZ_FAILED = 1,           // for a cause that has no code of its own
    TWZ_INVALID = 2,          // an argument is NULL, malformed or out of range
    TWZ_NOT_FOUND = 3,        // no such object, name, tie or resolver
    TWZ_EXISTS = 4,           // the name is taken
    TWZ_DENIED = 5,           // the caller lacks the rights
    TWZ_READ_ONLY = 6,        // the object is mapped read-only
    TWZ_WRONG_TYPE = 7,       // the object has no type, or another type, version, size or format
    TWZ_CORRUPT = 8,          // a pointer, or the object's FOT, heap, log or metadata, is damaged
    TWZ_NOT_IN_OBJECT = 9,    // the address is not a place
    TWZ_NOT_ALLOCATED = 10,   // the address is not the start of an allocation, or was freed already
    TWZ_NO_SPACE = 11,        // the object, its FOT, the store or memory is full
    TWZ_NO_STORE = 12,        // the machine has no persistent memory
    TWZ_LIMIT = 13,           // too many objects are open, or in one transaction
    TWZ_IO = 14,              // the medium failed
    TWZ_IN_DOUBT = 15,        // the medium failed during a commit, which is all there or not at all
    TWZ_NEEDS_RECOVERY = 16,  // a transaction was cut short, and the caller may not write the object to mend it
    TWZ_NO_TRANSACTION = 17,  // the call needs a transaction
    TWZ_ABORTED = 18,         // TX_ABORT
    TWZ_CONFLICT = 19,        // another thread is in the way: pass this on, and the outermost block runs again
    TWZ_WOULD_DEADLOCK = 20,  // the thread would wait for itself
    TWZ_UNSUPPORTED = 21,     // only Licorice with a store resumes programs
    TWZ_AGAIN = 22,           // only from twz_block_end: run the block again
};

// The code of this thread's last failure. Calls that succeed leave it alone, except ptr_lea of a null pointer.
int twz_error(void);
// Its exact cause, as text that is good until the thread's next failure.
const char *twz_error_text(void);
// What a code means.
const char *twz_strerror(int code);

// ---- Objects ----

typedef struct twz_id {
    uint64_t low, high;
} twz_id;

// The room for an ID as text: 32 hexadecimal digits and a zero.
#define TWZ_ID_TEXT_SIZE 33
char *twz_id_format(twz_id id, char text[TWZ_ID_TEXT_SIZE]);
TWZ_MUST_USE_ int twz_id_parse(const char *text, twz_id *id);

// The type of an object's base, which opening checks. An `id` of 0 stands for the hash of the name.
typedef struct twz_type {
    const char *name;
    uint64_t version, size, id;
} twz_type;

// Initialises a twz_type. In Rust it is a struct of the same layout with #[twz(name = ..., version = ...)].
#define TWZ_TYPE(name, version, base) {(name), (version), sizeof(base), 0}

// Protections. Reading is always implied.
enum { TWZ_READ = 1, TWZ_WRITE = 2 };

// Choices for a new object. By default it is volatile, is its owner's alone, and lasts while something keeps it.
enum { TWZ_PERSISTENT = 1 << 8, TWZ_UNTIL_DELETED = 1 << 9, TWZ_OTHERS_READ = 1 << 10, TWZ_OTHERS_WRITE = 1 << 11 };

// These return the address of the object's base, which is also its handle. A new base is a copy of `initial`, whose
// pointers must be null, or zeros if that is NULL. A NULL type opens an object of any type.
void *twz_create(const twz_type *type, const void *initial, unsigned choices);
void *twz_open(twz_id id, const twz_type *type, unsigned protection);
void *twz_open_path(const char *path, const twz_type *type, unsigned protection);
// Opens for writing. A new object is persistent if its folder is. Programs that race all get the same one.
void *twz_open_or_create(const char *path, const twz_type *type, const void *initial);

// Unmaps the object, and all that were reached from it.
int twz_close(const void *base);
// Closes the object and undoes TWZ_UNTIL_DELETED.
int twz_delete(const void *base);
// The ID of the object that `place` is in, or zeros on failure.
twz_id twz_id_of(const void *place);

typedef struct twz_usage {
    uint64_t allocations, allocated_bytes, free_bytes;
} twz_usage;

// Checks the object's metadata, FOT and heap. `usage` may be NULL.
TWZ_MUST_USE_ int twz_check(const void *base, twz_usage *usage);

// A name keeps its object, and so does a tie for as long as its anchor lasts. A pointer does not. Ties are counted.
TWZ_MUST_USE_ int twz_link(const char *path, twz_id id);
TWZ_MUST_USE_ int twz_lookup(const char *path, twz_id *id);
int twz_unlink(const char *path);
TWZ_MUST_USE_ int twz_tie(twz_id id, twz_id anchor);
int twz_untie(twz_id id, twz_id anchor);

// ---- Invariant pointers ----

typedef struct twz_ptr {
    uint64_t bits;
} twz_ptr;

// The type of a field that points at a `type`. Zeros are null. Its bits have a meaning only in its own object.
#define TWZ_PTR(type)                                                                                       \
    union {                                                                                                 \
        twz_ptr raw;                                                                                        \
        type *target_;                                                                                      \
    }

// These take the field itself, as in `ptr_lea(node->next)`. Each change is part of the thread's transaction, or else
// a transaction of its own.

// The target's address, or NULL. twz_error() is then 0 if the pointer is null.
#define ptr_lea(pointer) ptr_lea_array(pointer, 1)
// The same, after checking that `count` targets in a row lie within an object.
#define ptr_lea_array(pointer, count)                                                                       \
    ((__typeof__((pointer).target_))twz_ptr_lea(&(pointer).raw, (count), TWZ_TARGET_(pointer)))
// Points at a place in any object, or at nothing.
#define ptr_store(pointer, target) twz_ptr_store(&(pointer).raw, TWZ_TYPED_(pointer, target))
// Allocates a copy of `*initial`, or zeros if it is NULL, in the pointer's object, and points at it. Returns it.
#define ptr_alloc(pointer, initial)                                                                         \
    ((__typeof__((pointer).target_))twz_ptr_alloc(&(pointer).raw, TWZ_TYPED_(pointer, initial),             \
                                                  TWZ_TARGET_(pointer)))
// Frees the target, if there is one, and makes the pointer null.
#define ptr_free(pointer) twz_ptr_free(&(pointer).raw)
// Points at the base of a twz_target, which is looked for when the pointer is loaded, and must then be of `type`.
#define ptr_bind(pointer, target, type) twz_ptr_bind(&(pointer).raw, (target), (type))
// Changes the pointer's FOT entry, and so every pointer in its object that shares the entry. Offsets stay.
#define ptr_retarget(pointer, target) twz_ptr_retarget(&(pointer).raw, (target))
// The pointer's FOT entry, or 0 if it is null or stays in its object.
#define ptr_fot_index(pointer) ((uint32_t)((pointer).raw.bits >> 40))

#define TWZ_TARGET_(pointer) sizeof *(pointer).target_, __alignof__(*(pointer).target_)
// It opens no block, which would end the life of a compound literal in `address`.
#define TWZ_TYPED_(pointer, address) (__extension__(const __typeof__(*(pointer).target_) *){(address)})

// What an FOT entry names: `name` if that is not NULL, or else `id`. A NULL `resolver` takes names as paths. A
// `protection` of 0 requests reading and writing.
typedef struct twz_target {
    twz_id id;
    const char *name, *resolver;
    unsigned protection;
} twz_target;

void *twz_ptr_lea(const twz_ptr *pointer, size_t count, size_t size, size_t alignment);
int twz_ptr_store(twz_ptr *pointer, const void *target);
void *twz_ptr_alloc(twz_ptr *pointer, const void *initial, size_t size, size_t alignment);
int twz_ptr_free(twz_ptr *pointer);
int twz_ptr_bind(twz_ptr *pointer, const twz_target *target, const twz_type *type);
int twz_ptr_retarget(twz_ptr *pointer, const twz_target *target);
int twz_fot_retarget(const void *place, uint32_t index, const twz_target *target);

// Makes `resolve` find the objects for the names of the resolver `name`, from now on and on any thread. It returns 0
// after setting `*id`, and anything else if there is no such object.
typedef int twz_resolver(const char *name, twz_id *id, void *context);
TWZ_MUST_USE_ int twz_resolver_register(const char *name, twz_resolver *resolve, void *context);

// ---- Transactions ----
//
//     int status;
//     TX_BEGIN(root) {
//         struct node *node = TX_NEW(root, struct node);
//         ptr_store(node->next, ptr_lea(root->head));
//         ptr_store(root->head, node);
//         TX_SET(root->count, root->count + 1);
//     } TX_END(status);
//
// The block locks the object of its place. If `status` is 0, all its changes are durable; if not, and after a kill or
// a power cut, none is left. A block within another is a savepoint. A TX_ macro that fails goes straight to TX_END. A
// ptr_ or twz_tx_ call that fails returns, and makes the block fail at its end. Leaving by `return`, `break` or `goto`
// rolls back; `longjmp` must not leave it. A block that goes on to other objects may run more than once.

#define TX_BEGIN(place) TWZ_BLOCK_(twz_tx_begin(place))
#define TX_END(status) TWZ_BLOCK_END_(status)

// Rolls back, with the status TWZ_ABORTED.
#define TX_ABORT() TX_CHECK(TWZ_ABORTED)
// Unless `code` is 0, rolls back with it as the status.
#define TX_CHECK(code)                                                                                      \
    do {                                                                                                    \
        if ((twz_block_.failure = (code)))                                                                  \
            goto twz_leave_;                                                                                \
    } while (0)
// Locks another object. Do so before reading what the transaction's changes will depend on.
#define TX_LOCK(place) TX_CHECK(twz_tx_lock(place))
// Logs a variable or a range, which this block may then write freely. A block within it must log it again.
#define TX_ADD(variable) TX_ADD_RANGE(&(variable), sizeof(variable))
#define TX_ADD_RANGE(place, size) TX_CHECK(twz_tx_add((place), (size)))
// Logs a variable and assigns to it.
#define TX_SET(variable, value)                                                                             \
    do {                                                                                                    \
        __typeof__(variable) *twz_variable_ = &(variable);                                                  \
        TX_ADD(*twz_variable_);                                                                             \
        *twz_variable_ = (value);                                                                           \
    } while (0)
// Allocates zeros in the object of `place`. The block that allocated them may write them with no TX_ADD.
#define TX_NEW(place, type) TX_NEW_ARRAY(place, type, 1)
#define TX_NEW_ARRAY(place, type, count)                                                                    \
    ((type *)TWZ_OR_LEAVE_(twz_tx_alloc((place), (count), sizeof(type), __alignof__(type))))
// Frees an allocation, unless it is NULL, when the transaction commits.
#define TX_FREE(allocation) TX_CHECK(twz_tx_free(allocation))
// Creates an object that is tied to the object of `place`. A rollback closes and ends it; after a commit, close it.
#define TX_CREATE(place, type, initial) TWZ_OR_LEAVE_(twz_tx_create((place), (type), (initial)))
// Undoes that tie when the transaction commits.
#define TX_RELEASE(place, id) TX_CHECK(twz_tx_release((place), (id)))

// Runs a block until it has seen the object with no transaction under way. It needs no right to write. The runs before
// the last may see anything, so it should only read. TX_CHECK leaves it too.
#define READ_BEGIN(place) TWZ_BLOCK_(twz_read_begin(place))
#define READ_END(status) TWZ_BLOCK_END_(status)

// The calls behind the macros. Each begin, even one that fails, needs one twz_block_end, which takes 0 to commit or
// the reason to roll back, and returns the block's status or TWZ_AGAIN. twz_block_cancel in its place rolls back for good.
TWZ_MUST_USE_ int twz_tx_begin(const void *place);
TWZ_MUST_USE_ int twz_read_begin(const void *place);
int twz_block_end(int failure);
void twz_block_cancel(void);
TWZ_MUST_USE_ int twz_tx_lock(const void *place);
TWZ_MUST_USE_ int twz_tx_add(void *place, size_t size);
TWZ_MUST_USE_ void *twz_tx_alloc(const void *place, size_t count, size_t size, size_t alignment);
int twz_tx_free(void *allocation);
TWZ_MUST_USE_ void *twz_tx_create(const void *place, const twz_type *type, const void *initial);
int twz_tx_release(const void *place, twz_id id);

struct twz_block_ {
    int is_open, failure;
};

static __inline__ void twz_block_left_(struct twz_block_ *block) {
    if (block->is_open)
        twz_block_cancel();
}

#define TWZ_BLOCK_(begin)                                                                                   \
    __extension__({                                                                                         \
        __label__ twz_again_, twz_leave_;                                                                   \
        _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wshadow\"")                       \
        struct twz_block_ twz_block_ __attribute__((cleanup(twz_block_left_))) = {0, 0};                    \
        _Pragma("GCC diagnostic pop")                                                                       \
    twz_again_:                                                                                             \
        twz_block_.failure = (begin);                                                                       \
        twz_block_.is_open = 1;                                                                             \
        if (!twz_block_.failure)

#define TWZ_BLOCK_END_(status)                                                                              \
    twz_leave_: __attribute__((unused));                                                                    \
        twz_block_.is_open = 0;                                                                             \
        if ((twz_block_.failure = twz_block_end(twz_block_.failure)) == TWZ_AGAIN)                          \
            goto twz_again_;                                                                                \
        (void)((status) = twz_block_.failure);                                                              \
    })

#define TWZ_OR_LEAVE_(call)                                                                                 \
    __extension__({                                                                                         \
        void *twz_result_ = (call);                                                                         \
        if (!twz_result_)                                                                                   \
            goto twz_leave_;                                                                                \
        twz_result_;                                                                                        \
    })

// ---- Below transactions ----

// A store to an object is durable once it has been passed to twz_persist, and twz_barrier, for any place in the same
// object, has then returned. Before that, each aligned eight bytes may or may not survive a power cut.
TWZ_MUST_USE_ int twz_persist(const void *place, size_t size);
TWZ_MUST_USE_ int twz_barrier(const void *place);
// In place of twz_barrier: what has been persisted is durable no later than any store that follows. On a disk it does
// not wait.
TWZ_MUST_USE_ int twz_order(const void *place);

// Hints for a store on a disk: the bytes will be read soon, or will not be used for a while. Neither changes them.
int twz_prefetch(const void *place, size_t size);
int twz_evict(const void *place, size_t size);

// ---- Resuming after a reboot ----

// A list of objects that outlasts the power. Until it is finished, its program is started again after every boot.
typedef struct twz_view twz_view;

// Declares the function that runs in place of `main` in a program that is resumed. It returns the exit status.
#define TWZ_RESUME_ENTRY(function)                                                                          \
    __attribute__((constructor)) static void twz_before_main_(void) { twz_resume_enter(function); }
void twz_resume_enter(int (*entry)(twz_view *view));

// Makes the program resumable under `name`, with these objects at the indices from 0. It is all or nothing.
twz_view *twz_view_create(const char *name, const twz_id *ids, size_t count);
// These change the view durably. `index` may be NULL. Only one thread at a time may use a view.
TWZ_MUST_USE_ int twz_view_add(twz_view *view, twz_id id, size_t *index);
int twz_view_remove(twz_view *view, size_t index);
// The ID of an object, for twz_open, or zeros on failure.
twz_id twz_view_id(const twz_view *view, size_t index);
// Its first byte, which is at the same address in every run. Addresses there are not places.
void *twz_view_address(const twz_view *view, size_t index);
// Ends and frees the view.
int twz_view_finish(twz_view *view);

#ifdef __cplusplus
}
#endif

#endif
