// A program of its own: `main` makes a persistent view, and the run after the reboot checks and finishes it.

#include <assert.h>
#include <stdio.h>
#include <twz.h>

static const twz_type note_type = TWZ_TYPE("note", 1, uintptr_t);

static int resumed(twz_view *view) {
    const uintptr_t *note = twz_open(twz_view_id(view, 1), &note_type, TWZ_READ);
    assert(note && *note == (uintptr_t)twz_view_address(view, 1));
    assert(!twz_view_address(view, 0) && twz_error() == TWZ_NOT_FOUND);
    assert(twz_view_finish(view) == 0);
    puts("resumed");
    return 0;
}
TWZ_RESUME_ENTRY(resumed)

int main(void) {
    uintptr_t *note = twz_create(&note_type, NULL, TWZ_PERSISTENT);
    twz_id id = twz_id_of(note);
    twz_view *view = twz_view_create("c", &id, 1);
    assert(view);
    assert(!twz_view_create("a/b", NULL, 0) && twz_error() == TWZ_INVALID);
    size_t index;
    assert(twz_view_add(view, id, &index) == 0 && index == 1);
    assert(twz_view_remove(view, 0) == 0);
    *note = (uintptr_t)twz_view_address(view, 1);
    assert(twz_persist(note, sizeof *note) == 0 && twz_barrier(note) == 0);
    puts("main");
    return 0;
}
