// What every test file shares: registration, checks, and helpers for files, children and signals.
//
// Linux is the oracle: each test passes there too, as root or as a plain user. A test signals only processes
// that it started, and waits for them, since whatever outlives it counts as a leak.

#pragma once
#define _GNU_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096L
#define MIB (1L << 20)
#define GIB (1L << 30)
#define MILLISECOND 1000000L
#define SECOND 1000000000L
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

struct test {
    const char *file, *name;
    void (*run)(void);
};

struct role {
    const char *name;
    int (*run)(char **arguments);
};

// The linker gathers each section's entries into an array.
#define IN_TABLE(table) __attribute__((used, no_reorder, section(table), aligned(8)))

// Defines a test, which passes by returning.
#define TEST(name)                                                                                          \
    static void name(void);                                                                                 \
    static const struct test test_##name IN_TABLE("tests") = {__FILE__, #name, name};                       \
    static void name(void)

// Defines a program for tests to execute, as `self --as=NAME ARGUMENTS...`. It returns its exit status.
#define ROLE(name)                                                                                          \
    static int name(char **arguments);                                                                      \
    static const struct role role_##name IN_TABLE("roles") = {#name, name};                                 \
    static int name(__attribute__((unused)) char **arguments)

// The absolute path of this program.
extern char *self;

// Each check that fails prints its place and ends the process.
#define HERE __FILE__, __LINE__
#define CHECK(condition) ((condition) ? (void)0 : fail(HERE, "%s is false", #condition))
#define EQUAL(actual, expected) check_equal(HERE, #actual, (long)(actual), (long)(expected))
#define SAME_TEXT(actual, expected) check_text(HERE, #actual, actual, expected)
// The call does not return -1. Gives its result.
#define OK(call) check_ok(HERE, #call, (long)(call))
// The call returns -1 with this errno.
#define FAILS(call, error) check_error(HERE, #call, (errno = 0, (long)(call)), error)
// Waits for the child, which ends in this way.
#define EXITS(child, status) check_ending(HERE, child, (status) << 8)
#define DIES(child, signal) check_ending(HERE, child, signal)
// Writes all of a string with one call.
#define PUT(fd, text) EQUAL(write(fd, text, strlen(text)), strlen(text))
// Reads as many bytes as the string has, in however many pieces they come, and compares them.
#define EXPECT(fd, text) SAME_TEXT(read_exactly(fd, strlen(text)), text)

// Runs the statements in a child, which then exits with 0. Gives its pid.
#define CHILD(...)                                                                                          \
    ({                                                                                                      \
        pid_t forked = OK(fork());                                                                          \
        if (forked == 0) {                                                                                  \
            __VA_ARGS__;                                                                                    \
            _exit(0);                                                                                       \
        }                                                                                                   \
        forked;                                                                                             \
    })

_Noreturn void fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void check_equal(const char *file, int line, const char *what, long actual, long expected);
void check_text(const char *file, int line, const char *what, const char *actual, const char *expected);
long check_ok(const char *file, int line, const char *what, long result);
void check_error(const char *file, int line, const char *what, long result, int error);
void check_ending(const char *file, int line, pid_t child, int expected);

// Creates or replaces a file, and returns it open for reading and writing, at its start.
int create(const char *path, const char *text);
void make_file(const char *path, const char *text);
struct stat status_of(int fd);
// The text that these three return lasts until the next call of any of them.
const char *read_once(int fd);
const char *read_exactly(int fd, size_t count);
const char *content_of(const char *path);
bool all_are(const void *bytes, size_t count, int value);

struct pipe {
    int reader, writer;
};
struct pipe make_pipe(int flags);
// Writes until the pipe takes no more, and returns how much it took.
long fill(int writer);
// What poll says about `fd` now.
int readiness(int fd);

// Zeroed anonymous memory. `sharing` is MAP_PRIVATE or MAP_SHARED.
void *map(size_t size, int sharing);
// An address that is not mapped.
void *unmapped(void);
// The signal that ends a child that reads or writes `address`, or 0 if it survives.
int signal_on_read(const volatile char *address);
int signal_on_write(volatile char *address);

// How often `catch`'s handler has run for each signal.
extern atomic_int caught[NSIG];
void catch(int signal, int flags);
void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags);
sigset_t *only(int signal);
// Starts a child that sends its parent `signal` again and again, so that one arrives while the parent blocks.
pid_t pester(int signal);
// Kills a child and waits for it.
void dismiss(pid_t child);
_Noreturn void wait_forever(void);

long now(clockid_t clock);
// Makes it likely that others have reached the call in which they block. No test needs that in order to pass.
void let_others_block(void);
