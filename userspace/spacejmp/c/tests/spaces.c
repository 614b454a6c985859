// Every call of spacejmp.h. It runs in the guest's /home, and on Linux is refused.

#include "test.h"

#include <spacejmp.h>

#define BASE (SEG_FIRST_ADDRESS + 5 * PAGE)
#define WORD (*(volatile long *)BASE)
#define DONE(call) EQUAL(call, 0)

static bool is_refused_here(void) {
    return !vas_find("missing") && twz_error() == TWZ_UNSUPPORTED;
}

TEST(segments_and_spaces_are_named_attached_cloned_and_changed) {
    if (is_refused_here()) {
        CHECK(!seg_alloc("data", BASE, PAGE, 0) && twz_error() == TWZ_UNSUPPORTED);
        return;
    }
    CHECK(!seg_alloc("data", 0xffff000, PAGE, 0) && twz_error() == TWZ_INVALID);
    seg *data = seg_alloc("data", BASE, 2 * PAGE, 0);
    DONE(seg_attach(VAS_PRIMARY, data, TWZ_WRITE));
    WORD = 1;
    DONE(seg_ctl(data, SEG_SYNC, NULL));
    DONE(seg_ctl(data, SEG_SYNC, (uint64_t[]){BASE, 8}));
    EQUAL(seg_ctl(data, SEG_SYNC, (uint64_t[]){BASE, 3 * PAGE}), TWZ_INVALID);
    seg *copy = seg_clone(data);
    WORD = 2;
    EQUAL(seg_attach(VAS_PRIMARY, copy, TWZ_READ), SEG_OVERLAP);
    DONE(seg_detach(VAS_PRIMARY, data));
    DONE(seg_ctl(copy, SEG_LINK, "copy"));
    DONE(seg_ctl(copy, SEG_SET_RIGHTS, &(unsigned){TWZ_READ}));
    seg_close(copy);
    seg_info info;
    DONE(seg_ctl(copy = seg_find("copy"), SEG_DESCRIBE, &info));
    CHECK(info.base == BASE && info.size == 2 * PAGE && !info.is_lockable);

    vas *space = vas_create("space", 0);
    DONE(seg_attach(space, data, TWZ_WRITE));
    vas *other = vas_clone(space);
    DONE(seg_detach(other, data));
    EQUAL(seg_detach(other, data), TWZ_NOT_FOUND);
    DONE(seg_attach(other, copy, TWZ_READ));
    DONE(vas_ctl(VAS_LINK, other, "other"));
    DONE(vas_ctl(VAS_SET_RIGHTS, other, &(unsigned){TWZ_READ}));
    DONE(vas_ctl(VAS_GET_ID, other, &info.id));
    EQUAL(vas_ctl(9, other, NULL), TWZ_INVALID);
    vas_close(other);

    vas_handle *first = vas_attach(space), *second = vas_attach(vas_find("other"));
    DONE(vas_switch(first));
    EQUAL(WORD, 2);
    DONE(vas_switch(second));
    EQUAL(WORD, 1);
    DONE(seg_detach(second, copy));
    DONE(seg_attach(second, data, TWZ_READ));
    EQUAL(WORD, 2);
    DONE(vas_switch(VAS_PRIMARY));
    EQUAL(signal_on_read((char *)BASE), SIGSEGV);
    EQUAL(vas_switch(NULL), TWZ_INVALID);
    vas_detach(first);
}

TEST(a_lock_is_refused_while_its_holder_lives_and_tells_of_its_death) {
    if (is_refused_here()) {
        CHECK(!vas_create("space", 0) && twz_error() == TWZ_UNSUPPORTED);
        return;
    }
    vas *space = vas_create("space", 0);
    DONE(seg_attach(space, seg_alloc("data", BASE, PAGE, SEG_LOCKABLE), TWZ_WRITE));
    struct pipe inside = make_pipe(0);
    pid_t holder = CHILD(DONE(vas_switch(vas_attach(space))); PUT(inside.writer, "in"); wait_forever());
    vas_handle *handle = vas_attach(space);
    EXPECT(inside.reader, "in");
    EQUAL(vas_try_switch(handle), VAS_BUSY);
    dismiss(holder);
    EQUAL(vas_switch(handle), VAS_WRITER_DIED);
    DONE(vas_switch(handle));
}
