// Writes and checks files whose pages each say where they belong.
//
//   pages write FILE MIB     writes so many MiB and syncs them
//   pages read FILE          checks them in order
//   pages swap FILE COUNT    checks COUNT scattered pages through a shared mapping, and gives each its other version
//   pages probe FILE PAGE    prints what becomes of reading one page, and then of touching it in a mapping

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, WORDS = PAGE / 8, CHUNK = 64 };

static uint64_t chunk[CHUNK][WORDS];

static void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

// Its bytes spell `page` after the number, so that the host can find it on the disk.
static uint64_t stamp(uint64_t page) {
    return page | (uint64_t)0x65676170 << 32;
}

// Returns whether the page has been swapped, which its last word tells.
static int check(const uint64_t *words, uint64_t page) {
    uint64_t last = words[WORDS - 1];
    if (words[0] != stamp(page) || (last != page && last != ~page)) {
        printf("page %lu is wrong\n", page);
        exit(1);
    }
    return last != page;
}

static void write_pages(int file, uint64_t count) {
    for (uint64_t page = 0; page < count; page++) {
        chunk[page % CHUNK][0] = stamp(page);
        chunk[page % CHUNK][WORDS - 1] = page;
        if (page % CHUNK == CHUNK - 1)
            require(write(file, chunk, sizeof chunk) == sizeof chunk, "write");
    }
    require(fsync(file) == 0, "fsync");
}

static void read_pages(int file, uint64_t count) {
    uint64_t swapped = 0;
    for (uint64_t page = 0; page < count; page++) {
        if (page % CHUNK == 0)
            require(read(file, chunk, sizeof chunk) == sizeof chunk, "read");
        swapped += check(chunk[page % CHUNK], page);
    }
    printf("%lu pages, %lu swapped\n", count, swapped);
}

static uint64_t *map(int file, uint64_t count) {
    uint64_t *words = mmap(NULL, count * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    require(words != MAP_FAILED, "mmap");
    return words;
}

// No page comes twice, if their count is a power of two.
static void swap_pages(int file, uint64_t count, uint64_t rounds) {
    uint64_t *words = map(file, count);
    for (uint64_t round = 0; round < rounds; round++) {
        uint64_t page = round * 40503 % count;
        check(words + page * WORDS, page);
        words[page * WORDS + WORDS - 1] ^= ~(uint64_t)0;
    }
}

static void on_bus_error(int number) {
    _exit(write(1, "SIGBUS\n", 7) != 7);
}

static void probe(int file, uint64_t count, uint64_t page) {
    errno = 0;
    if (pread(file, chunk, PAGE, page * PAGE) == PAGE)
        check(chunk[0], page);
    printf("%s ", errno == EIO ? "EIO" : errno ? strerror(errno) : "read");
    fflush(stdout);
    signal(SIGBUS, on_bus_error);
    check(map(file, count) + page * WORDS, page);
    puts("touched");
}

int main(int count, char **words) {
    require(count >= 3, "too few arguments");
    int file = open(words[2], O_RDWR | O_CREAT, 0644);
    require(file >= 0, words[2]);
    uint64_t pages = lseek(file, 0, SEEK_END) / PAGE, number = count > 3 ? atol(words[3]) : 0;
    lseek(file, 0, SEEK_SET);
    if (!strcmp(words[1], "write"))
        write_pages(file, number << 8);
    else if (!strcmp(words[1], "read"))
        read_pages(file, pages);
    else if (!strcmp(words[1], "swap"))
        swap_pages(file, pages, number);
    else
        probe(file, pages, number);
}
