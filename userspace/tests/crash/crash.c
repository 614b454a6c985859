// Crashes in the way that its argument names.

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Keeps a function and its callers' frames as they are written.
#define APART __attribute__((noipa, optimize("no-optimize-sibling-calls")))

APART static void store(volatile char *place) { *place = 1; }
APART static void pass_on(char *place) { store(place); }
APART static void print(const char *text) { printf("[%s]", text); }
APART static void call(void (*function)(void)) { function(); }
APART static int divide(int dividend, int divisor) { return dividend / divisor; }
APART static void give_up(void) { abort(); }

APART static void write_past_the_end(void) {
    int file = open("short", O_RDWR | O_CREAT, 0600);
    pass_on((char *)mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) + 5000);
}

APART static void lose_the_stack(void) {
    __asm__ volatile("mov $8, %rbp; mov $-1, %rsp; ud2");
}

static void leave(int signal) { _exit(signal); }

static void *crash_too(void *place) {
    pass_on(place);
    return NULL;
}

static void crash_on_four_threads(void) {
    pthread_t thread;
    for (int count = 0; count < 3; count++)
        pthread_create(&thread, NULL, crash_too, NULL);
    crash_too(NULL);
}

// Makes standard error a pipe that nobody reads any more.
static void lose_the_reader(void) {
    int ends[2];
    if (pipe(ends) == 0 && close(ends[0]) == 0)
        dup2(ends[1], STDERR_FILENO);
}

int main(int count, char **words) {
    for (int index = 1; index < count; index++) {
        const char *word = words[index];
        if (strcmp(word, "null") == 0) pass_on((char *)16);
        if (strcmp(word, "library") == 0) print((char *)16);
        if (strcmp(word, "call") == 0) call(NULL);
        if (strcmp(word, "divide") == 0) divide(count, 0);
        if (strcmp(word, "abort") == 0) give_up();
        if (strcmp(word, "file") == 0) write_past_the_end();
        if (strcmp(word, "wild") == 0) lose_the_stack();
        if (strcmp(word, "threads") == 0) crash_on_four_threads();
        if (strcmp(word, "handle") == 0) signal(SIGSEGV, leave);
        if (strcmp(word, "unread") == 0) lose_the_reader();
    }
    return 2;
}
