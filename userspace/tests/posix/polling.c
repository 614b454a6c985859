// poll and select.

#include "test.h"

#include <sys/select.h>

TEST(poll_follows_a_pipe_through_its_states) {
    struct pipe pipe = make_pipe(0);
    EQUAL(readiness(pipe.reader), 0);
    EQUAL(readiness(pipe.writer), POLLOUT);
    fill(pipe.writer);
    EQUAL(readiness(pipe.reader), POLLIN);
    EQUAL(readiness(pipe.writer), 0);
    OK(close(pipe.writer));
    EQUAL(readiness(pipe.reader), POLLIN | POLLHUP);
    while (OK(read(pipe.reader, (char[PAGE]){0}, PAGE)) > 0) {}
    EQUAL(readiness(pipe.reader), POLLHUP);
    pipe = make_pipe(0);
    OK(close(pipe.reader));
    CHECK(readiness(pipe.writer) & POLLERR);
}

TEST(poll_counts_files_and_closed_descriptors_and_skips_negative_ones) {
    struct pollfd entries[] = {{create("file", ""), POLLIN, 0}, {-1, POLLIN, POLLIN}, {999, 0, 0}};
    EQUAL(poll(entries, 3, -1), 2);
    CHECK(entries[0].revents == POLLIN && entries[1].revents == 0 && entries[2].revents == POLLNVAL);
}

TEST(poll_wakes_for_any_one_of_many_pipes) {
    enum { PIPES = 100 };
    struct pollfd entries[PIPES];
    int writers[PIPES];
    for (int i = 0; i < PIPES; i++) {
        struct pipe pipe = make_pipe(0);
        entries[i] = (struct pollfd){pipe.reader, POLLIN, 0};
        writers[i] = pipe.writer;
    }
    for (int i = 0; i < PIPES; i += 33) {
        pid_t writer = CHILD(let_others_block(); PUT(writers[i], "!"));
        EQUAL(poll(entries, PIPES, -1), 1);
        EQUAL(entries[i].revents, POLLIN);
        EXPECT(entries[i].fd, "!");
        EXITS(writer, 0);
    }
}

TEST(poll_wakes_for_room_and_for_a_hang_up) {
    struct pipe pipe = make_pipe(0);
    long size = fill(pipe.writer);
    pid_t child = CHILD(let_others_block(); EQUAL(read(pipe.reader, malloc(size), size), size));
    EQUAL(poll(&(struct pollfd){pipe.writer, POLLOUT, 0}, 1, -1), 1);
    EXITS(child, 0);
    child = CHILD(let_others_block());
    OK(close(pipe.writer));
    struct pollfd entry = {pipe.reader, 0, 0};
    EQUAL(poll(&entry, 1, -1), 1);
    EQUAL(entry.revents, POLLHUP);
    EXITS(child, 0);
}

static fd_set set_of(int first, int second) {
    fd_set set;
    FD_ZERO(&set);
    FD_SET(first, &set);
    FD_SET(second, &set);
    return set;
}

TEST(select_leaves_only_the_ready_descriptors) {
    struct pipe quiet = make_pipe(0), busy = make_pipe(0);
    fill(busy.writer);
    fd_set reading = set_of(quiet.reader, busy.reader), writing = set_of(quiet.writer, busy.writer);
    EQUAL(select(FD_SETSIZE, &reading, &writing, NULL, NULL), 2);
    CHECK(FD_ISSET(busy.reader, &reading) && !FD_ISSET(quiet.reader, &reading));
    CHECK(FD_ISSET(quiet.writer, &writing) && !FD_ISSET(busy.writer, &writing));
    OK(close(busy.reader));
    FAILS(select(FD_SETSIZE, &reading, NULL, NULL, NULL), EBADF);
}

TEST(time_outs_are_waited_out_in_full) {
    int quiet = make_pipe(0).reader;
    long start = now(CLOCK_MONOTONIC);
    EQUAL(poll(&(struct pollfd){quiet, POLLIN, 0}, 1, 30), 0);
    CHECK(now(CLOCK_MONOTONIC) - start >= 30 * MILLISECOND);
    fd_set reading = set_of(quiet, quiet);
    EQUAL(select(quiet + 1, &reading, NULL, NULL, &(struct timeval){0, 30000}), 0);
    CHECK(now(CLOCK_MONOTONIC) - start >= 60 * MILLISECOND && !FD_ISSET(quiet, &reading));
}

TEST(ppoll_and_pselect_unblock_a_signal_only_while_they_wait) {
    catch(SIGUSR1, 0);
    OK(sigprocmask(SIG_BLOCK, only(SIGUSR1), NULL));
    OK(raise(SIGUSR1));
    FAILS(ppoll(NULL, 0, NULL, &(sigset_t){0}), EINTR);
    OK(raise(SIGUSR1));
    EQUAL(caught[SIGUSR1], 1);
    FAILS(pselect(0, NULL, NULL, NULL, NULL, &(sigset_t){0}), EINTR);
    EQUAL(caught[SIGUSR1], 2);
}
