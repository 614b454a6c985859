// The devices in /dev, apart from terminals.

#include "test.h"

#include <sys/random.h>

static int open_device(const char *path) {
    int fd = OK(open(path, O_RDWR | O_TRUNC));
    CHECK(S_ISCHR(status_of(fd).st_mode) && !isatty(fd));
    return fd;
}

static bool reads_zeros(int fd) {
    char bytes[5000];
    EQUAL(read(fd, memset(bytes, 1, sizeof bytes), sizeof bytes), sizeof bytes);
    return all_are(bytes, sizeof bytes, 0);
}

TEST(null_takes_everything_and_gives_nothing) {
    int fd = open_device("/dev/null");
    PUT(fd, "text");
    EQUAL(read(fd, (char[1]){0}, 1), 0);
    EQUAL(readiness(fd), POLLIN | POLLOUT);
}

TEST(zero_gives_zeros_to_read_and_to_map) {
    int fd = open_device("/dev/zero");
    PUT(fd, "text");
    CHECK(reads_zeros(fd));
    char *page = (char *)OK(mmap(NULL, PAGE, READ_WRITE, MAP_PRIVATE, fd, 0));
    page[0] = 1;
    CHECK(all_are(page + 1, PAGE - 1, 0) && reads_zeros(fd));
}

TEST(full_has_no_room) {
    int fd = open_device("/dev/full");
    FAILS(write(fd, "x", 1), ENOSPC);
    CHECK(reads_zeros(fd));
}

TEST(random_bytes_differ_even_across_fork) {
    char (*samples)[32] = map(PAGE, MAP_SHARED);
    int fd = open_device("/dev/urandom");
    EQUAL(read(fd, samples[0], 32), 32);
    EXITS(CHILD(EQUAL(read(fd, samples[1], 32), 32); EQUAL(getrandom(samples[2], 32, 0), 32)), 0);
    EQUAL(read(fd, samples[3], 32), 32);
    EQUAL(getrandom(samples[4], 32, 0), 32);
    // The sixth sample is zeros.
    for (int i = 0; i < 6; i++)
        for (int j = 0; j < i; j++)
            CHECK(memcmp(samples[i], samples[j], 32) != 0);
}

TEST(a_descriptor_has_a_name_in_dev) {
    struct pipe pipe = make_pipe(0);
    OK(dup2(pipe.reader, 0));
    OK(dup2(pipe.writer, 70));
    int writer = OK(open("/dev/fd/70", O_WRONLY | O_CREAT | O_TRUNC, 0644));
    PUT(writer, "text");
    SAME_TEXT(read_once(OK(open("/dev/stdin", O_RDONLY))), "text");
    struct stat status;
    OK(stat("/dev/stdin", &status));
    EQUAL(status.st_ino, status_of(0).st_ino);
    FAILS(open("/dev/fd/999", O_RDONLY), ENOENT);
}
