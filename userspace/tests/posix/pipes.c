// Pipes and FIFOs.

#include "test.h"

TEST(a_pipe_ends_when_its_last_writer_closes) {
    struct pipe pipe = make_pipe(O_NONBLOCK);
    int copy = OK(dup(pipe.writer));
    CHECK(S_ISFIFO(status_of(pipe.reader).st_mode));
    FAILS(lseek(pipe.reader, 0, SEEK_SET), ESPIPE);
    FAILS(write(pipe.reader, "x", 1), EBADF);
    OK(close(pipe.writer));
    FAILS(read(pipe.reader, (char[1]){0}, 1), EAGAIN);
    PUT(copy, "last words");
    OK(close(copy));
    int waiting;
    OK(ioctl(pipe.reader, FIONREAD, &waiting));
    EQUAL(waiting, 10);
    SAME_TEXT(read_once(pipe.reader), "last words");
    SAME_TEXT(read_once(pipe.reader), "");
}

TEST(one_large_write_arrives_whole_and_in_order) {
    enum { SIZE = 2 * MIB + 3 };
    static unsigned char bytes[SIZE];
    struct pipe pipe = make_pipe(0);
    pid_t writer = CHILD({
        for (int i = 0; i < SIZE; i++)
            bytes[i] = i % 251;
        EQUAL(write(pipe.writer, bytes, SIZE), SIZE);
    });
    OK(close(pipe.writer));
    long total = 0;
    for (long count; (count = OK(read(pipe.reader, bytes, 7001))) > 0;)
        for (int i = 0; i < count; i++)
            CHECK(bytes[i] == total++ % 251);
    EQUAL(total, SIZE);
    EXITS(writer, 0);
}

TEST(writing_without_a_reader_raises_sigpipe) {
    struct pipe pipe = make_pipe(0);
    OK(close(pipe.reader));
    DIES(CHILD(PUT(pipe.writer, "x")), SIGPIPE);
    catch(SIGPIPE, 0);
    FAILS(write(pipe.writer, "x", 1), EPIPE);
    EQUAL(caught[SIGPIPE], 1);
}

static pid_t start_blocked_writer(struct pipe pipe) {
    fill(pipe.writer);
    pid_t writer = CHILD({
        OK(close(pipe.reader));
        signal(SIGPIPE, SIG_IGN);
        FAILS(write(pipe.writer, "x", 1), EPIPE);
    });
    let_others_block();
    return writer;
}

TEST(a_blocked_writer_wakes_when_the_reader_closes) {
    struct pipe pipe = make_pipe(0);
    pid_t writer = start_blocked_writer(pipe);
    OK(close(pipe.reader));
    EXITS(writer, 0);
}

TEST(a_blocked_writer_wakes_when_the_reader_is_killed) {
    struct pipe pipe = make_pipe(0);
    pid_t reader = CHILD(wait_forever()), writer = start_blocked_writer(pipe);
    OK(close(pipe.reader));
    OK(kill(reader, SIGKILL));
    // The reader is still a zombie, which holds no descriptors.
    EXITS(writer, 0);
    DIES(reader, SIGKILL);
}

TEST(a_blocked_reader_wakes_when_the_writer_is_killed) {
    struct pipe pipe = make_pipe(0);
    pid_t writer = CHILD(let_others_block(); raise(SIGKILL));
    OK(close(pipe.writer));
    SAME_TEXT(read_once(pipe.reader), "");
    DIES(writer, SIGKILL);
}

TEST(small_writes_are_never_interleaved) {
    enum { WRITERS = 4, RECORDS = 200, SIZE = PIPE_BUF - 7 };
    struct pipe pipe = make_pipe(0);
    pid_t writers[WRITERS];
    for (int i = 0; i < WRITERS; i++)
        writers[i] = CHILD(for (int n = 0; n < RECORDS; n++) {
            char record[SIZE];
            EQUAL(write(pipe.writer, memset(record, 'a' + i, SIZE), SIZE), SIZE);
        });
    OK(close(pipe.writer));
    for (int n = 0; n < WRITERS * RECORDS; n++) {
        const char *record = read_exactly(pipe.reader, SIZE);
        CHECK(record[0] != 0 && all_are(record, SIZE, record[0]));
    }
    for (int i = 0; i < WRITERS; i++)
        EXITS(writers[i], 0);
}

TEST(each_byte_goes_to_exactly_one_reader) {
    enum { BYTES = 20000 };
    atomic_int *total = map(PAGE, MAP_SHARED);
    struct pipe pipe = make_pipe(0);
    pid_t readers[3];
    for (int i = 0; i < COUNT(readers); i++)
        readers[i] = CHILD({
            OK(close(pipe.writer));
            for (long count; (count = OK(read(pipe.reader, (char[3]){0}, 3))) > 0;)
                *total += count;
        });
    for (int i = 0; i < BYTES / 10; i++)
        PUT(pipe.writer, "0123456789");
    OK(close(pipe.writer));
    for (int i = 0; i < COUNT(readers); i++)
        EXITS(readers[i], 0);
    EQUAL(*total, BYTES);
}

TEST(a_nonblocking_write_takes_what_fits) {
    struct pipe pipe = make_pipe(O_NONBLOCK);
    char *bytes = map(4 * MIB, MAP_PRIVATE);
    long taken = OK(write(pipe.writer, bytes, 4 * MIB));
    CHECK(taken >= PIPE_BUF && taken < 4 * MIB);
    EQUAL(read(pipe.reader, bytes, 1), 1);
    FAILS(write(pipe.writer, bytes, 2), EAGAIN);
    EQUAL(read(pipe.reader, bytes, 4 * MIB), taken - 1);
    FAILS(read(pipe.reader, bytes, 1), EAGAIN);
    EQUAL(read(pipe.reader, bytes, 0), 0);
}

TEST(opening_a_fifo_waits_for_the_other_end) {
    OK(mkfifo("fifo", 0644));
    pid_t writer = CHILD(int fd = OK(open("fifo", O_WRONLY)); PUT(fd, "writer first"));
    let_others_block();
    int fd = OK(open("fifo", O_RDONLY));
    EXPECT(fd, "writer first");
    EXITS(writer, 0);
    SAME_TEXT(read_once(fd), "");
    OK(close(fd));

    pid_t reader = CHILD(SAME_TEXT(content_of("fifo"), "reader first"));
    let_others_block();
    fd = OK(open("fifo", O_WRONLY));
    PUT(fd, "reader first");
    OK(close(fd));
    EXITS(reader, 0);
}

TEST(a_fifo_opens_without_blocking_and_forgets_its_data_when_closed) {
    OK(mkfifo("fifo", 0644));
    FAILS(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
    int reader = OK(open("fifo", O_RDONLY | O_NONBLOCK));
    SAME_TEXT(read_once(reader), "");
    int writer = OK(open("fifo", O_WRONLY | O_NONBLOCK));
    PUT(writer, "lost");
    OK(close(reader));
    OK(close(writer));
    int both = OK(open("fifo", O_RDWR));
    PUT(both, "kept");
    SAME_TEXT(read_once(both), "kept");
}

static void *write_a_mebibyte(void *fd) {
    CHECK(write(*(int *)fd, map(MIB, MAP_PRIVATE), MIB) > 0);
    return NULL;
}

TEST(a_blocked_write_never_goes_on_in_a_file_that_takes_its_descriptor) {
    struct pipe pipe = make_pipe(0);
    int file = create("file", "");
    pthread_t writer;
    EQUAL(pthread_create(&writer, NULL, write_a_mebibyte, &pipe.writer), 0);
    OK(poll(&(struct pollfd){pipe.reader, POLLIN, 0}, 1, -1));
    OK(dup2(file, pipe.writer));
    static char bytes[PAGE];
    while (OK(read(pipe.reader, bytes, sizeof bytes)) > 0) {}
    EQUAL(pthread_join(writer, NULL), 0);
    EQUAL(status_of(file).st_size, 0);
}
