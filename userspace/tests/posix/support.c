// The checks and helpers that test.h declares.

#include "test.h"

#include <stdarg.h>

// No child exits with this on purpose.
#define CHECK_FAILED 99

void fail(const char *file, int line, const char *format, ...) {
    char message[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    dprintf(2, "%s:%d: %s\n", file, line, message);
    _exit(CHECK_FAILED);
}

void check_equal(const char *file, int line, const char *what, long actual, long expected) {
    if (actual != expected)
        fail(file, line, "%s is %ld (%#lx), not %ld (%#lx); errno: %m", what, actual, actual, expected,
             expected);
}

void check_text(const char *file, int line, const char *what, const char *actual, const char *expected) {
    if (!actual)
        fail(file, line, "%s is null: %m", what);
    if (strcmp(actual, expected) != 0)
        fail(file, line, "%s is \"%s\", not \"%s\"", what, actual, expected);
}

long check_ok(const char *file, int line, const char *what, long result) {
    if (result == -1)
        fail(file, line, "%s failed: %m", what);
    return result;
}

void check_error(const char *file, int line, const char *what, long result, int error) {
    if (result != -1 || errno != error)
        fail(file, line, "%s gave %ld with \"%m\", not -1 with \"%s\"", what, result, strerror(error));
}

void check_ending(const char *file, int line, pid_t child, int expected) {
    int status;
    pid_t ended;
    while ((ended = waitpid(child, &status, 0)) == -1 && errno == EINTR) {}
    check_equal(file, line, "waitpid", ended, child);
    // Whether a core was dumped is the host's choice.
    check_equal(file, line, "the child's wait status", status & ~0x80, expected);
}

int create(const char *path, const char *text) {
    int fd = OK(open(path, O_RDWR | O_CREAT | O_TRUNC, 0644));
    EQUAL(pwrite(fd, text, strlen(text), 0), strlen(text));
    return fd;
}

void make_file(const char *path, const char *text) {
    OK(close(create(path, text)));
}

struct stat status_of(int fd) {
    struct stat status;
    OK(fstat(fd, &status));
    return status;
}

static char text[PAGE];

const char *read_once(int fd) {
    text[OK(read(fd, text, sizeof text - 1))] = 0;
    return text;
}

const char *read_exactly(int fd, size_t count) {
    CHECK(count < sizeof text);
    size_t done = 0;
    for (long got = 1; done < count && got > 0; done += got)
        got = OK(read(fd, text + done, count - done));
    text[done] = 0;
    return text;
}

const char *content_of(const char *path) {
    int fd = OK(open(path, O_RDONLY));
    read_once(fd);
    OK(close(fd));
    return text;
}

bool all_are(const void *bytes, size_t count, int value) {
    for (size_t i = 0; i < count; i++)
        if (((const unsigned char *)bytes)[i] != value)
            return false;
    return true;
}

struct pipe make_pipe(int flags) {
    int ends[2];
    OK(pipe2(ends, flags));
    return (struct pipe){ends[0], ends[1]};
}

long fill(int writer) {
    static const char block[PIPE_BUF];
    int flags = OK(fcntl(writer, F_GETFL));
    OK(fcntl(writer, F_SETFL, flags | O_NONBLOCK));
    long total = 0;
    for (long count; (count = write(writer, block, sizeof block)) > 0;)
        total += count;
    while (write(writer, block, 1) == 1)
        total++;
    EQUAL(errno, EAGAIN);
    OK(fcntl(writer, F_SETFL, flags));
    return total;
}

int readiness(int fd) {
    struct pollfd entry = {fd, POLLIN | POLLOUT, 0};
    OK(poll(&entry, 1, 0));
    return entry.revents;
}

void *map(size_t size, int sharing) {
    return (void *)OK(mmap(NULL, size, READ_WRITE, sharing | MAP_ANONYMOUS, -1, 0));
}

void *unmapped(void) {
    // A hole of one page between two mappings is too small for anything that a test maps afterwards.
    char *pages = map(3 * PAGE, MAP_PRIVATE);
    OK(munmap(pages + PAGE, PAGE));
    return pages + PAGE;
}

static int fatal_signal(pid_t child) {
    int status;
    EQUAL(waitpid(child, &status, 0), child);
    CHECK(status == 0 || WIFSIGNALED(status));
    return WTERMSIG(status);
}

int signal_on_read(const volatile char *address) {
    return fatal_signal(CHILD((void)*address));
}

int signal_on_write(volatile char *address) {
    return fatal_signal(CHILD(*address = 1));
}

atomic_int caught[NSIG];

static void count_signal(int signal) {
    caught[signal]++;
}

void catch(int signal, int flags) {
    OK(sigaction(signal, &(struct sigaction){.sa_handler = count_signal, .sa_flags = flags}, NULL));
}

void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    OK(sigaction(signal, &(struct sigaction){.sa_sigaction = handler, .sa_flags = flags | SA_SIGINFO}, NULL));
}

sigset_t *only(int signal) {
    static _Thread_local sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    return &set;
}

pid_t pester(int signal) {
    pid_t parent = getpid();
    return CHILD(while (getppid() == parent && kill(parent, signal) == 0) usleep(2000));
}

void dismiss(pid_t child) {
    OK(kill(child, SIGKILL));
    DIES(child, SIGKILL);
}

void wait_forever(void) {
    for (;;)
        pause();
}

long now(clockid_t clock) {
    struct timespec time;
    OK(clock_gettime(clock, &time));
    CHECK(time.tv_nsec >= 0 && time.tv_nsec < SECOND);
    return time.tv_sec * SECOND + time.tv_nsec;
}

void let_others_block(void) {
    usleep(30000);
}
