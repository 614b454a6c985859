// Many address spaces for each thread, after SpaceJMP. docs/spaces.md is the manual.
//
// Errors are as in twz.h: a call gives 0 or a code, or else a pointer or NULL. A name is a path, and `rm` or twz_unlink takes
// it away. What is named in /home is persistent. Rights are TWZ_READ, TWZ_WRITE and SEG_EXECUTE.

#ifndef SPACEJMP_H
#define SPACEJMP_H

#include <twz.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    VAS_BUSY = 200,         // a lock is taken, or a thread is inside
    VAS_WRITER_DIED = 201,  // the switch was made, but a thread died while it could write a lockable segment
    SEG_OVERLAP = 202,      // something else is in one of the segment's gigabytes
};

// Where segments may lie.
#define SEG_FIRST_ADDRESS 0x400000000000
#define SEG_END_ADDRESS 0x7fffc0000000
#define SEG_EXECUTE 4
// For seg_alloc: a thread that switches to it takes its lock, alone if it may write there and otherwise shared.
#define SEG_LOCKABLE 0x100

// A named address space, a segment, and a space as this program has attached it. Threads may share them.
typedef struct vas vas;
typedef struct seg seg;
typedef struct vas_handle vas_handle;

// The space that the program started in, and in which every new thread starts.
#define VAS_PRIMARY ((vas_handle *)1)

// ---- Spaces ----

// Of `others`, those who may read the space can attach it, and those who may write it can change its segments.
vas *vas_create(const char *name, unsigned others);
vas *vas_find(const char *name);
// A space with no name and the same segments.
vas *vas_clone(const vas *space);
// A space with no name ends with this.
void vas_close(vas *space);

enum {
    VAS_LINK = 1,        // a further name: const char *
    VAS_SET_RIGHTS = 2,  // those of others: const unsigned *
    VAS_GET_ID = 3,      // twz_id *
};
TWZ_MUST_USE_ int vas_ctl(int command, const vas *space, void *argument);

// It has the segments that the space has now, and everywhere else what the program has: code, stacks and heap.
vas_handle *vas_attach(const vas *space);
// Frees the handle. Threads that are inside may stay until they switch.
void vas_detach(vas_handle *handle);
// Moves the calling thread. It gives up the old space's locks and waits for the new one's. After any code but 0 and
// VAS_WRITER_DIED, the thread is in the primary space.
TWZ_MUST_USE_ int vas_switch(const vas_handle *handle);
// The same, but VAS_BUSY where that would wait.
TWZ_MUST_USE_ int vas_try_switch(const vas_handle *handle);

// ---- Segments ----

// Whole pages of zeros. `terms` are the rights of others, and perhaps SEG_LOCKABLE.
seg *seg_alloc(const char *name, uintptr_t base, size_t size, unsigned terms);
seg *seg_find(const char *name);
// A segment with no name, at the same address and with a copy of the bytes.
seg *seg_clone(const seg *segment);
// A segment ends with this unless it has a name or is in a space.
void seg_close(seg *segment);

typedef struct seg_info {
    twz_id id;
    uint64_t base, size, is_lockable;
} seg_info;

enum {
    SEG_LINK = 1,        // a further name: const char *
    SEG_SET_RIGHTS = 2,  // those of others: const unsigned *
    SEG_DESCRIBE = 3,    // seg_info *
    SEG_SYNC = 4,        // makes bytes durable: const uint64_t[2], their first address and their length; or NULL for all
};
TWZ_MUST_USE_ int seg_ctl(const seg *segment, int command, void *argument);

// These change a named space, for all who attach it from then on.
TWZ_MUST_USE_ int seg_attach_to_space(const vas *space, const seg *segment, unsigned rights);
TWZ_MUST_USE_ int seg_detach_from_space(const vas *space, const seg *segment);
// These change what this program has attached, or VAS_PRIMARY. No other thread may pass the handle to a call meanwhile.
TWZ_MUST_USE_ int seg_attach_to_handle(vas_handle *handle, const seg *segment, unsigned rights);
TWZ_MUST_USE_ int seg_detach_from_handle(vas_handle *handle, const seg *segment);

#ifdef __cplusplus
}
#else
// `to` and `from` are spaces or handles.
#define seg_attach(to, segment, rights)                                                                     \
    _Generic(to, vas_handle *: seg_attach_to_handle, default: seg_attach_to_space)(to, segment, rights)
#define seg_detach(from, segment)                                                                           \
    _Generic(from, vas_handle *: seg_detach_from_handle, default: seg_detach_from_space)(from, segment)
#endif

#endif
