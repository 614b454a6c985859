// Clocks and sleeps. A loaded machine may be late by any amount, so only lower bounds are checked.

#include "test.h"

TEST(the_monotonic_clock_never_goes_back_between_processes) {
    atomic_long *latest = map(PAGE, MAP_SHARED);
    pid_t readers[3];
    for (int i = 0; i < COUNT(readers); i++)
        readers[i] = CHILD(for (int n = 0; n < 20000; n++) {
            long seen = *latest, time = now(CLOCK_MONOTONIC);
            CHECK(time >= seen);
            *latest = time;
        });
    for (int i = 0; i < COUNT(readers); i++)
        EXITS(readers[i], 0);
}

TEST(the_calendar_clocks_agree_on_a_plausible_date) {
    const long start_of_2020 = 1577836800;
    long before = now(CLOCK_REALTIME) / SECOND;
    struct timeval day;
    OK(syscall(SYS_gettimeofday, &day, NULL));
    CHECK(start_of_2020 < before && before <= day.tv_sec && day.tv_sec <= now(CLOCK_REALTIME) / SECOND);
}

TEST(the_usual_clocks_exist_and_advance) {
    clockid_t clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC_RAW, CLOCK_MONOTONIC_COARSE, CLOCK_BOOTTIME,
                          CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID};
    for (int i = 0; i < COUNT(clocks); i++) {
        struct timespec resolution;
        OK(clock_getres(clocks[i], &resolution));
        CHECK(resolution.tv_sec == 0 && resolution.tv_nsec > 0);
        for (long start = now(clocks[i]); now(clocks[i]) <= start;) {}
    }
    FAILS(clock_gettime(999, &(struct timespec){0}), EINVAL);
}

TEST(sleeps_never_end_early) {
    for (long length = 1; length <= 100 * MILLISECOND; length *= 10) {
        long start = now(CLOCK_MONOTONIC);
        OK(nanosleep(&(struct timespec){0, length}, NULL));
        CHECK(now(CLOCK_MONOTONIC) - start >= length);
    }
    FAILS(nanosleep(&(struct timespec){0, SECOND}, NULL), EINVAL);
    FAILS(nanosleep(&(struct timespec){-1, 0}, NULL), EINVAL);
}

TEST(an_absolute_sleep_lasts_until_its_deadline) {
    clockid_t clocks[] = {CLOCK_MONOTONIC, CLOCK_REALTIME};
    for (int i = 0; i < COUNT(clocks); i++) {
        long deadline = now(clocks[i]) + 20 * MILLISECOND;
        struct timespec time = {deadline / SECOND, deadline % SECOND};
        EQUAL(clock_nanosleep(clocks[i], TIMER_ABSTIME, &time, NULL), 0);
        CHECK(now(clocks[i]) >= deadline);
        EQUAL(clock_nanosleep(clocks[i], TIMER_ABSTIME, &(struct timespec){0, 0}, NULL), 0);
    }
}

TEST(the_longest_sleep_does_not_wrap_around) {
    catch(SIGUSR1, 0);
    pid_t sender = pester(SIGUSR1);
    FAILS(nanosleep(&(struct timespec){LONG_MAX, SECOND - 1}, NULL), EINTR);
    dismiss(sender);
}
