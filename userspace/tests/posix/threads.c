// POSIX threads, and the futexes under them.

#include "test.h"

#include <linux/futex.h>
#include <semaphore.h>

static pthread_t start(void *(*body)(void *), long argument) {
    pthread_t thread;
    EQUAL(pthread_create(&thread, NULL, body, (void *)argument), 0);
    return thread;
}

static long join(pthread_t thread) {
    void *result;
    EQUAL(pthread_join(thread, &result), 0);
    return (long)result;
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static long guarded;

static void *add(void *times) {
    for (long i = 0; i < (long)times; i++) {
        pthread_mutex_lock(&mutex);
        long seen = guarded;
        if (i % 500 == 0)
            sched_yield();
        guarded = seen + 1;
        pthread_mutex_unlock(&mutex);
    }
    return times;
}

TEST(a_mutex_loses_no_update) {
    pthread_t threads[4];
    for (int i = 0; i < COUNT(threads); i++)
        threads[i] = start(add, 20000);
    for (int i = 0; i < COUNT(threads); i++)
        EQUAL(join(threads[i]), 20000);
    EQUAL(guarded, 80000);
}

static void *take_turns(void *place) {
    pthread_mutex_lock(&mutex);
    for (int turn = 0; turn < 200; turn++) {
        while (guarded % 4 != (long)place)
            pthread_cond_wait(&changed, &mutex);
        guarded++;
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&mutex);
    return NULL;
}

TEST(a_condition_variable_loses_no_wake_up) {
    pthread_t threads[4];
    for (int i = 0; i < COUNT(threads); i++)
        threads[i] = start(take_turns, i);
    for (int i = 0; i < COUNT(threads); i++)
        join(threads[i]);
    EQUAL(guarded, 800);
}

TEST(a_timed_wait_lasts_until_its_deadline) {
    long deadline = now(CLOCK_REALTIME) + 20 * MILLISECOND;
    pthread_mutex_lock(&mutex);
    struct timespec time = {deadline / SECOND, deadline % SECOND};
    EQUAL(pthread_cond_timedwait(&changed, &mutex, &time), ETIMEDOUT);
    CHECK(now(CLOCK_REALTIME) >= deadline);
}

static _Thread_local volatile long own = 7;
static pthread_barrier_t barrier;

static void *keep_own_value(void *value) {
    EQUAL(own, 7);
    own = (long)value;
    pthread_barrier_wait(&barrier);
    EQUAL(own, value);
    return (void *)(long)gettid();
}

TEST(each_thread_has_its_own_storage_and_id) {
    pthread_t threads[50];
    long ids[COUNT(threads) + 1] = {getpid()};
    pthread_barrier_init(&barrier, NULL, COUNT(threads));
    for (int i = 0; i < COUNT(threads); i++)
        threads[i] = start(keep_own_value, 100 + i);
    for (int i = 0; i < COUNT(threads); i++) {
        ids[i + 1] = join(threads[i]);
        for (int j = 0; j <= i; j++)
            CHECK(ids[j] != ids[i + 1]);
    }
    EQUAL(own, 7);
}

static void *post(void *semaphore) {
    OK(sem_post(semaphore));
    return NULL;
}

TEST(detached_threads_free_their_own_stacks) {
    static sem_t done;
    OK(sem_init(&done, false, 0));
    for (int i = 0; i < 300; i++) {
        EQUAL(pthread_detach(start(post, (long)&done)), 0);
        OK(sem_wait(&done));
    }
}

static void *enter_and_open(void *unused) {
    OK(chdir("inner"));
    return (void *)(long)create("file", "text");
}

TEST(threads_share_descriptors_and_the_working_directory) {
    OK(mkdir("inner", 0755));
    EXPECT(join(start(enter_and_open, 0)), "text");
    OK(access("file", F_OK));
}

static void note_clean_up(void *unused) {
    guarded++;
}

static void *read_text(void *fd) {
    pthread_cleanup_push(note_clean_up, NULL);
    SAME_TEXT(read_once((long)fd), "text");
    pthread_cleanup_pop(false);
    return NULL;
}

static void *spin(void *unused) {
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    for (;;) {}
    return unused;
}

TEST(cancellation_reaches_blocked_and_spinning_threads) {
    pthread_t reader = start(read_text, make_pipe(0).reader), spinner = start(spin, 0);
    let_others_block();
    EQUAL(pthread_cancel(reader), 0);
    EQUAL(pthread_cancel(spinner), 0);
    EQUAL(join(reader), PTHREAD_CANCELED);
    EQUAL(join(spinner), PTHREAD_CANCELED);
    EQUAL(guarded, 1);
}

TEST(a_blocked_thread_holds_up_neither_calls_nor_fork) {
    struct pipe pipe = make_pipe(0);
    pthread_t reader = start(read_text, pipe.reader);
    let_others_block();
    make_file("file", "");
    EXITS(CHILD(EQUAL(join(start(add, 1)), 1); PUT(pipe.writer, "text")), 0);
    join(reader);
}

static atomic_int handled_by;

static void note_thread(int signal, siginfo_t *info, void *context) {
    handled_by = gettid();
}

static void *await_signal(void *unused) {
    FAILS(sigsuspend(&(sigset_t){0}), EINTR);
    return (void *)(long)gettid();
}

TEST(a_signal_goes_to_the_chosen_thread_or_to_one_that_accepts_it) {
    handle(SIGUSR1, note_thread, 0);
    OK(sigprocmask(SIG_BLOCK, only(SIGUSR1), NULL));
    pthread_t other = start(await_signal, 0), chosen = start(await_signal, 0);
    EQUAL(pthread_kill(chosen, SIGUSR1), 0);
    long id = join(chosen);
    EQUAL(handled_by, id);
    OK(kill(getpid(), SIGUSR1));
    id = join(other);
    EQUAL(handled_by, id);
}

static void *outlive(void *main_thread) {
    join(main_thread);
    exit(17);
}

// This is a program of its own because musl 1.2.3 hangs if the main thread of a forked child exits first.
ROLE(leave_main_thread) {
    start(spin, 0);
    start(read_text, make_pipe(0).reader);
    start(outlive, (long)pthread_self());
    pthread_exit(NULL);
}

TEST(a_process_outlives_its_main_thread_and_exit_ends_every_thread) {
    EXITS(CHILD(OK(execl(self, self, "--as=leave_main_thread", NULL))), 17);
}

static void *write_forever(void *word) {
    for (;;)
        ++*(atomic_int *)word;
    return word;
}

TEST(mprotect_reaches_a_thread_on_another_cpu) {
    DIES(CHILD({
        atomic_int *word = map(PAGE, MAP_PRIVATE);
        start(write_forever, (long)word);
        while (*word == 0) {}
        OK(mprotect(word, PAGE, PROT_READ));
        int frozen = *word;
        for (;;)
            EQUAL(*word, frozen);
    }), SIGSEGV);
}

static long futex(void *word, int operation, int value, struct timespec *time_out) {
    return syscall(SYS_futex, word, operation, value, time_out, NULL, FUTEX_BITSET_MATCH_ANY);
}

TEST(a_futex_wait_checks_its_word_and_times_out) {
    int word = 1;
    FAILS(futex(&word, FUTEX_WAIT_PRIVATE, 0, NULL), EAGAIN);
    FAILS(futex((char *)&word + 1, FUTEX_WAIT_PRIVATE, 0, NULL), EINVAL);
    FAILS(futex(unmapped(), FUTEX_WAIT_PRIVATE, 0, NULL), EFAULT);
    EQUAL(futex(&word, FUTEX_WAKE_PRIVATE, 1, NULL), 0);
    long deadline = now(CLOCK_MONOTONIC) + 40 * MILLISECOND;
    FAILS(futex(&word, FUTEX_WAIT_PRIVATE, 1, &(struct timespec){0, 20 * MILLISECOND}), ETIMEDOUT);
    CHECK(now(CLOCK_MONOTONIC) >= deadline - 20 * MILLISECOND);
    struct timespec time = {deadline / SECOND, deadline % SECOND};
    FAILS(futex(&word, FUTEX_WAIT_BITSET_PRIVATE, 1, &time), ETIMEDOUT);
    CHECK(now(CLOCK_MONOTONIC) >= deadline);
}

TEST(a_futex_in_a_file_wakes_other_processes_one_at_a_time) {
    int fd = create("file", "");
    OK(ftruncate(fd, PAGE));
    void *word = (void *)OK(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, fd, 0));
    void *elsewhere = (void *)OK(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, fd, 0));
    pid_t waiters[3];
    for (int i = 0; i < COUNT(waiters); i++)
        waiters[i] = CHILD(OK(futex(elsewhere, FUTEX_WAIT, 0, NULL)));
    let_others_block();
    for (int left = COUNT(waiters); left > 0; sched_yield()) {
        long woken = OK(futex(word, FUTEX_WAKE, 1, NULL));
        CHECK(woken <= 1);
        left -= woken;
    }
    for (int i = 0; i < COUNT(waiters); i++)
        EXITS(waiters[i], 0);
}
