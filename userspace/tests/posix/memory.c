// Memory mappings.

#include "test.h"

static char *map_file(int fd, size_t size, int sharing, off_t offset) {
    return (char *)OK(mmap(NULL, size, READ_WRITE, sharing, fd, offset));
}

static char *map_at(void *address, size_t size, int flags) {
    return mmap(address, size, READ_WRITE, flags | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

// Private pages that hold 'a', 'b', and so on.
static char *lettered_pages(int count) {
    char *pages = map(count * PAGE, MAP_PRIVATE);
    for (int i = 0; i < count; i++)
        memset(pages + i * PAGE, 'a' + i, PAGE);
    return pages;
}

static int lettered_file(int count) {
    int fd = create("file", "");
    EQUAL(write(fd, lettered_pages(count), count * PAGE), count * PAGE);
    return fd;
}

TEST(anonymous_memory_is_zero_even_when_it_is_reused) {
    for (int round = 0; round < 20; round++) {
        size_t size = (round * 7 % 11 + 1) * PAGE;
        char *pages = map(size - 1, round % 3 ? MAP_PRIVATE : MAP_SHARED);
        CHECK((uintptr_t)pages % PAGE == 0 && all_are(pages, size, 0));
        OK(munmap(memset(pages, 1, size), size));
    }
}

TEST(fork_shares_only_shared_mappings) {
    char *shared = map(2 * PAGE, MAP_SHARED), *private = map(2 * PAGE, MAP_PRIVATE);
    shared[0] = private[0] = 1;
    EXITS(CHILD(memset(shared, 2, 2 * PAGE); memset(private, 2, 2 * PAGE); OK(munmap(shared, 2 * PAGE))), 0);
    CHECK(all_are(shared, 2 * PAGE, 2) && private[0] == 1 && private[PAGE] == 0);
}

TEST(a_shared_file_mapping_is_the_file) {
    int fd = lettered_file(3);
    char *pages = map_file(fd, 2 * PAGE, MAP_SHARED, PAGE), *again = map_file(fd, PAGE, MAP_SHARED, PAGE);
    CHECK(all_are(pages, PAGE, 'b') && all_are(pages + PAGE, PAGE, 'c'));
    EQUAL(pwrite(fd, "W", 1, PAGE), 1);
    EXITS(CHILD(pages[1] = 'M'), 0);
    OK(msync(pages, PAGE, MS_SYNC));
    OK(lseek(fd, PAGE, SEEK_SET));
    EXPECT(fd, "WMb");
    OK(close(fd));
    OK(unlink("file"));
    OK(munmap(pages, 2 * PAGE));
    CHECK(memcmp(again, "WMb", 3) == 0);
}

TEST(a_private_file_mapping_keeps_its_writes_to_itself) {
    make_file("file", "text");
    char *page = map_file(OK(open("file", O_RDONLY)), PAGE, MAP_PRIVATE, 0);
    CHECK(all_are(page + 4, PAGE - 4, 0));
    page[0] = 'n';
    EXITS(CHILD(SAME_TEXT(page, "next"); page[2] = 's'), 0);
    SAME_TEXT(page, "next");
    SAME_TEXT(content_of("file"), "text");
}

TEST(a_mapping_follows_its_file_as_it_shrinks_and_grows) {
    int fd = lettered_file(2);
    char *pages = map_file(fd, 3 * PAGE, MAP_SHARED, 0);
    EQUAL(pages[PAGE], 'b');
    OK(ftruncate(fd, 1));
    CHECK(pages[0] == 'a' && all_are(pages + 1, PAGE - 1, 0));
    EQUAL(pwrite(fd, "z", 1, 2 * PAGE), 1);
    CHECK(all_are(pages + PAGE, PAGE, 0) && pages[2 * PAGE] == 'z');
}

TEST(a_page_past_the_end_of_the_file_raises_sigbus) {
    char *pages = map_file(lettered_file(1), 2 * PAGE, MAP_SHARED, 0);
    EQUAL(signal_on_read(pages + PAGE), SIGBUS);
}

TEST(a_fixed_mapping_replaces_only_its_range) {
    int fd = lettered_file(4);
    char *pages = lettered_pages(4);
    EQUAL(map_at(pages + PAGE, PAGE, MAP_FIXED), pages + PAGE);
    EQUAL(mmap(pages + 2 * PAGE, PAGE, PROT_READ, MAP_FIXED | MAP_SHARED, fd, 0), pages + 2 * PAGE);
    CHECK(pages[0] == 'a' && pages[PAGE] == 0 && pages[2 * PAGE] == 'a' && pages[3 * PAGE] == 'd');
    FAILS(map_at(pages, PAGE, MAP_FIXED_NOREPLACE), EEXIST);
    CHECK((char *)OK(map_at(pages, PAGE, 0)) != pages && pages[0] == 'a');
    EQUAL(map_at(pages + 2 * PAGE, PAGE, MAP_FIXED), pages + 2 * PAGE);
    CHECK(pages[2 * PAGE]++ == 0 && content_of("file")[0] == 'a');
}

TEST(mprotect_changes_rights_page_by_page_and_keeps_the_data) {
    char *pages = lettered_pages(3);
    OK(mprotect(pages, PAGE, PROT_READ));
    OK(mprotect(pages + PAGE, PAGE, PROT_NONE));
    EQUAL(signal_on_read(pages), 0);
    EQUAL(signal_on_write(pages), SIGSEGV);
    EQUAL(signal_on_read(pages + PAGE), SIGSEGV);
    EQUAL(signal_on_write(pages + 2 * PAGE), 0);
    OK(mprotect(pages, 3 * PAGE, READ_WRITE));
    CHECK(pages[0]++ == 'a' && pages[PAGE]++ == 'b');
}

TEST(code_can_be_written_and_then_run) {
    void *page = memcpy(map(PAGE, MAP_PRIVATE), "\xb8\x2a\0\0\0\xc3", 6); // mov $42, %eax; ret
    OK(mprotect(page, PAGE, PROT_READ | PROT_EXEC));
    EQUAL(((int (*)(void))page)(), 42);
}

TEST(munmap_can_cut_a_hole) {
    char *pages = lettered_pages(3);
    OK(munmap(pages + PAGE, 1));
    EQUAL(signal_on_read(pages + 2 * PAGE - 1), SIGSEGV);
    CHECK(pages[PAGE - 1] == 'a' && pages[2 * PAGE] == 'c');
    FAILS(mprotect(pages, 3 * PAGE, READ_WRITE), ENOMEM);
    OK(munmap(pages, 3 * PAGE));
    EQUAL(signal_on_read(pages), SIGSEGV);
    EQUAL(signal_on_read(pages + 2 * PAGE), SIGSEGV);
}

TEST(mremap_shrinks_grows_and_moves) {
    char *pages = lettered_pages(4);
    FAILS(mremap(pages, PAGE, 2 * PAGE, 0), ENOMEM);
    EQUAL(mremap(pages, 3 * PAGE, PAGE, 0), pages);
    EQUAL(signal_on_read(pages + PAGE), SIGSEGV);
    EQUAL(mremap(pages, PAGE, 2 * PAGE, 0), pages);
    CHECK(all_are(pages + PAGE, PAGE, 0));
    char *moved = (char *)OK(mremap(pages, 2 * PAGE, MIB, MREMAP_MAYMOVE));
    CHECK(moved != pages && all_are(moved, PAGE, 'a') && all_are(moved + PAGE, MIB - PAGE, 0));
    EQUAL(signal_on_read(pages), SIGSEGV);
    EQUAL(pages[3 * PAGE], 'd');
}

TEST(madvise_discards_private_pages_only) {
    char *private = lettered_pages(2), *shared = map(PAGE, MAP_SHARED);
    char *file = map_file(lettered_file(1), PAGE, MAP_PRIVATE, 0);
    shared[0] = file[0] = 'x';
    OK(madvise(private, 2 * PAGE, MADV_WILLNEED));
    OK(madvise(private, PAGE, MADV_DONTNEED));
    OK(madvise(shared, PAGE, MADV_DONTNEED));
    OK(madvise(file, PAGE, MADV_DONTNEED));
    CHECK(all_are(private, PAGE, 0) && private[PAGE] == 'b' && shared[0] == 'x' && file[0] == 'a');
}

TEST(the_break_moves_both_ways) {
    char *start = (char *)((syscall(SYS_brk, 0) + PAGE - 1) & -PAGE);
    for (int round = 0; round < 2; round++) {
        EQUAL(syscall(SYS_brk, start + MIB), start + MIB);
        CHECK(all_are(start, MIB, 0));
        memset(start, 1, MIB);
        EQUAL(syscall(SYS_brk, start), start);
        EQUAL(signal_on_read(start), SIGSEGV);
    }
    EQUAL(syscall(SYS_brk, 1L << 62), start);
}

TEST(gibibytes_can_be_reserved_and_used_in_parts) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, fd = create("file", "straddle");
    char *range = (char *)OK(mmap(NULL, 9 * GIB, PROT_NONE, flags, -1, 0));
    char *first = (char *)(((uintptr_t)range + PAGE + GIB - 1) & -GIB);
    for (int i = 0; i < 8; i++) {
        OK(mprotect(first + i * GIB - PAGE, 2 * PAGE, READ_WRITE));
        EQUAL(pread(fd, first + i * GIB - 4, 8, 0), 8);
    }
    EXITS(CHILD(for (int i = 0; i < 8; i++) SAME_TEXT(first + i * GIB - 4, "straddle")), 0);
    EQUAL(signal_on_read(first + MIB), SIGSEGV);
    OK(munmap(range, 9 * GIB));
    EQUAL(signal_on_read(first), SIGSEGV);
}

TEST(thousands_of_mappings_stay_apart) {
    static int *pages[3000];
    for (int i = 0; i < COUNT(pages); i++)
        *(pages[i] = map(PAGE, MAP_PRIVATE)) = i;
    for (int i = 0; i < COUNT(pages); i += 2)
        OK(munmap(pages[i], PAGE));
    for (int i = 0; i < COUNT(pages); i += 2)
        *(pages[i] = map(2 * PAGE, MAP_PRIVATE)) += i;
    for (int i = 0; i < COUNT(pages); i++)
        EQUAL(*pages[i], i);
}

TEST(bad_mappings_give_the_right_errors) {
    make_file("file", "text");
    int reader = OK(open("file", O_RDONLY)), writer = OK(open("file", O_WRONLY));
    char *page = (char *)OK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, reader, 0));
    FAILS(mprotect(page, PAGE, READ_WRITE), EACCES);
    FAILS(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, reader, 0), EACCES);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, writer, 0), EACCES);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, 999, 0), EBADF);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, make_pipe(0).reader, 0), ENODEV);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_ANONYMOUS, -1, 0), EINVAL);
    FAILS(map_at(NULL, 0, 0), EINVAL);
    FAILS(map_at(NULL, 1L << 60, 0), ENOMEM);
    FAILS(map_at(page + 1, PAGE, MAP_FIXED), EINVAL);
    FAILS(munmap(page + 1, PAGE), EINVAL);
}
