// TCP and UDP on loopback. Each test talks only to ports that it has bound itself.

#include "test.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#define ADDRESS(address) (struct sockaddr *)&(address), sizeof(struct sockaddr_in)

static int client, server;

static struct sockaddr_in place(const char *host, int port) {
    return (struct sockaddr_in){AF_INET, htons(port), {inet_addr(host)}};
}

static struct sockaddr_in name_of(int (*call)(int, struct sockaddr *, socklen_t *), int fd) {
    struct sockaddr_in address;
    socklen_t length = sizeof address;
    OK(call(fd, (struct sockaddr *)&address, &length));
    EQUAL(length, sizeof address);
    return address;
}

static bool same(struct sockaddr_in one, struct sockaddr_in other) {
    return !memcmp(&one, &other, sizeof one);
}

static int bound(int type) {
    int fd = OK(socket(AF_INET, type, 0));
    struct sockaddr_in any = place("127.0.0.1", 0);
    OK(bind(fd, ADDRESS(any)));
    return fd;
}

static int listening(void) {
    int fd = bound(SOCK_STREAM);
    OK(listen(fd, 512));
    return fd;
}

static int connect_to(int fd, int other) {
    struct sockaddr_in address = name_of(getsockname, other);
    return connect(fd, ADDRESS(address));
}

static int calling(int listener) {
    int fd = OK(socket(AF_INET, SOCK_STREAM, 0));
    OK(connect_to(fd, listener));
    return fd;
}

static void make_connection(void) {
    int listener = listening();
    client = calling(listener);
    server = OK(accept(listener, NULL, NULL));
    OK(close(listener));
}

static long send_to(int fd, int other, const void *bytes, size_t length) {
    struct sockaddr_in address = name_of(getsockname, other);
    return sendto(fd, bytes, length, 0, ADDRESS(address));
}

static int option(int fd, int level, int name) {
    int value;
    OK(getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}));
    return value;
}

static int set_option(int fd, int level, int name, int value) {
    return setsockopt(fd, level, name, &value, sizeof value);
}

static int wait_for(int fd, int events) {
    struct pollfd entry = {fd, events};
    EQUAL(poll(&entry, 1, -1), 1);
    return entry.revents;
}

TEST(a_connection_carries_bytes_both_ways_and_knows_both_names) {
    int listener = listening();
    client = calling(listener);
    struct sockaddr_in caller;
    server = OK(accept4(listener, (struct sockaddr *)&caller, &(socklen_t){sizeof caller}, SOCK_CLOEXEC));
    CHECK(same(caller, name_of(getsockname, client)) && same(caller, name_of(getpeername, server)));
    CHECK(same(name_of(getpeername, client), name_of(getsockname, listener)));
    CHECK(same(name_of(getsockname, server), name_of(getsockname, listener)));
    EQUAL(caller.sin_addr.s_addr, inet_addr("127.0.0.1"));
    EQUAL(fcntl(server, F_GETFD), FD_CLOEXEC);
    CHECK(S_ISSOCK(status_of(server).st_mode));
    PUT(client, "question");
    EXPECT(server, "question");
    PUT(server, "answer");
    OK(close(server));
    EXPECT(client, "answer");
    SAME_TEXT(read_once(client), "");
    FAILS(lseek(client, 0, SEEK_SET), ESPIPE);
}

TEST(bad_calls_get_linuxs_errors) {
    int fd = OK(socket(AF_INET, SOCK_STREAM, 0)), listener = listening(), ends[2];
    struct sockaddr_in taken = name_of(getsockname, listener), any = place("127.0.0.1", 0), other = any;
    other.sin_family = AF_INET6;
    FAILS(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
    FAILS(socketpair(AF_INET, SOCK_STREAM, 0, ends), EOPNOTSUPP);
    FAILS(bind(fd, ADDRESS(taken)), EADDRINUSE);
    FAILS(bind(fd, ADDRESS(other)), EAFNOSUPPORT);
    FAILS(bind(fd, (struct sockaddr *)&any, 8), EINVAL);
    FAILS(bind(fd, unmapped(), sizeof any), EFAULT);
    FAILS(bind(listener, ADDRESS(any)), EINVAL);
    FAILS(accept(fd, NULL, NULL), EINVAL);
    FAILS(recv(fd, ends, 1, 0), ENOTCONN);
    FAILS(recv(listener, ends, 1, 0), ENOTCONN);
    FAILS(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
    FAILS(shutdown(bound(SOCK_STREAM), SHUT_WR), ENOTCONN);
    FAILS(getpeername(fd, (struct sockaddr *)&any, &(socklen_t){sizeof any}), ENOTCONN);
    FAILS(listen(bound(SOCK_DGRAM), 1), EOPNOTSUPP);
    OK(connect(fd, ADDRESS(taken)));
    FAILS(connect(fd, ADDRESS(taken)), EISCONN);
    FAILS(listen(fd, 1), EINVAL);
    FAILS(write(fd, unmapped(), 10), EFAULT);
}

TEST(a_port_that_does_not_listen_refuses_and_the_socket_can_try_again) {
    int deaf = bound(SOCK_STREAM), fd = OK(socket(AF_INET, SOCK_STREAM, 0));
    FAILS(connect_to(fd, deaf), ECONNREFUSED);
    OK(listen(deaf, 1));
    OK(connect_to(fd, deaf));
    PUT(fd, "again");
    EXPECT(OK(accept(deaf, NULL, NULL)), "again");
}

TEST(connecting_without_blocking_reports_through_poll) {
    int listener = listening(), deaf = bound(SOCK_STREAM);
    int good = OK(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
    int bad = OK(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
    FAILS(connect_to(good, listener), EINPROGRESS);
    FAILS(connect_to(bad, deaf), EINPROGRESS);
    EQUAL(wait_for(good, POLLOUT), POLLOUT);
    EQUAL(option(good, SOL_SOCKET, SO_ERROR), 0);
    OK(connect_to(good, listener));
    FAILS(connect_to(good, listener), EISCONN);
    FAILS(read(good, &client, 1), EAGAIN);
    EQUAL(wait_for(bad, POLLOUT), POLLOUT | POLLERR | POLLHUP);
    EQUAL(option(bad, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    EQUAL(option(bad, SOL_SOCKET, SO_ERROR), 0);
    OK(fcntl(listener, F_SETFL, O_NONBLOCK));
    EQUAL(wait_for(listener, POLLIN | POLLOUT), POLLIN);
    OK(accept(listener, NULL, NULL));
    FAILS(accept(listener, NULL, NULL), EAGAIN);
    EQUAL(readiness(listener), 0);
}

TEST(megabytes_arrive_in_order_although_the_sender_has_exited) {
    enum { WORDS = 2 * MIB };
    uint32_t *words = map(WORDS * 4, MAP_PRIVATE), *copy = map(WORDS * 4, MAP_PRIVATE);
    for (int index = 0; index < WORDS; index++)
        words[index] = index * 2654435761u;
    make_connection();
    pid_t sender = CHILD(EQUAL(write(client, words, WORDS * 4), WORDS * 4));
    OK(close(client));
    long done = OK(recv(server, copy, MIB + 1, MSG_WAITALL));
    EQUAL(done, MIB + 1);
    for (long count, size = 1; (count = OK(read(server, (char *)copy + done, size))); size = size * 7 % 99991)
        done += count;
    EQUAL(done, WORDS * 4);
    CHECK(!memcmp(words, copy, done));
    EXITS(sender, 0);
}

TEST(a_full_connection_takes_no_more_until_its_peer_reads_and_loses_nothing_at_a_close) {
    static char bytes[1 << 16];
    make_connection();
    OK(fcntl(client, F_SETFL, O_NONBLOCK));
    OK(shutdown(server, SHUT_WR));
    long sent = 0, count;
    while ((count = write(client, bytes, sizeof bytes)) > 0)
        sent += count;
    EQUAL(errno, EAGAIN);
    for (; !(readiness(client) & POLLOUT); sent -= OK(read(server, bytes, 1000))) {}
    while ((count = write(client, bytes, sizeof bytes)) > 0)
        sent += count;
    OK(close(client));
    while ((count = OK(read(server, bytes, sizeof bytes))))
        sent -= count;
    EQUAL(sent, 0);
}

TEST(each_direction_shuts_by_itself) {
    make_connection();
    PUT(client, "last");
    OK(shutdown(client, SHUT_WR));
    FAILS(send(client, "x", 1, MSG_NOSIGNAL), EPIPE);
    DIES(CHILD(write(client, "x", 1)), SIGPIPE);
    EQUAL(wait_for(server, POLLRDHUP), POLLRDHUP);
    EXPECT(server, "last");
    SAME_TEXT(read_once(server), "");
    PUT(server, "reply");
    OK(shutdown(server, SHUT_WR));
    EQUAL(wait_for(client, 0), POLLHUP);
    EXPECT(client, "reply");
    SAME_TEXT(read_once(client), "");
    EQUAL(option(client, SOL_SOCKET, SO_ERROR), 0);
}

TEST(closing_with_bytes_unread_or_with_no_linger_resets) {
    for (int lingers = 0; lingers < 2; lingers++) {
        make_connection();
        if (lingers) {
            OK(setsockopt(server, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
        } else {
            PUT(client, "unread");
            wait_for(server, POLLIN);
        }
        OK(close(server));
        FAILS(read(client, &server, 1), ECONNRESET);
        SAME_TEXT(read_once(client), "");
        FAILS(send(client, "x", 1, MSG_NOSIGNAL), EPIPE);
    }
}

TEST(writing_to_a_peer_that_was_killed_ends_in_epipe) {
    make_connection();
    pid_t holder = CHILD(wait_forever());
    OK(close(server));
    EQUAL(readiness(client), POLLOUT);
    dismiss(holder);
    SAME_TEXT(read_once(client), "");
    PUT(client, "anyone?");
    CHECK(wait_for(client, 0) & POLLHUP);
    FAILS(send(client, "x", 1, MSG_NOSIGNAL), EPIPE);
}

TEST(closing_a_listener_resets_its_callers_and_frees_its_port_at_once) {
    int listener = listening(), next = OK(socket(AF_INET, SOCK_STREAM, 0));
    struct sockaddr_in address = name_of(getsockname, listener);
    client = calling(listener);
    wait_for(listener, POLLIN);
    OK(close(listener));
    OK(bind(next, ADDRESS(address)));
    FAILS(read(client, &server, 1), ECONNRESET);
}

TEST(a_port_is_shared_only_until_one_socket_listens) {
    int fds[3];
    struct sockaddr_in address = place("127.0.0.1", 0);
    for (int index = 0; index < 3; index++)
        OK(set_option(fds[index] = OK(socket(AF_INET, SOCK_STREAM, 0)), SOL_SOCKET, SO_REUSEADDR, 1));
    OK(bind(fds[0], ADDRESS(address)));
    address = name_of(getsockname, fds[0]);
    OK(bind(fds[1], ADDRESS(address)));
    OK(listen(fds[0], 1));
    FAILS(listen(fds[1], 1), EADDRINUSE);
    FAILS(bind(fds[2], ADDRESS(address)), EADDRINUSE);
    // Another address of the loopback is another place.
    address.sin_addr.s_addr = inet_addr("127.0.0.2");
    OK(bind(fds[2], ADDRESS(address)));
    OK(listen(fds[2], 1));
    PUT(calling(fds[2]), "second");
    EXPECT(OK(accept(fds[2], NULL, NULL)), "second");
}

TEST(shutting_a_listener_ends_an_accept) {
    int listener = listening();
    pid_t child = CHILD(FAILS(accept(listener, NULL, NULL), EINVAL));
    let_others_block();
    OK(shutdown(listener, SHUT_RDWR));
    EXITS(child, 0);
}

TEST(peeking_leaves_bytes_and_files_can_be_sent) {
    char text[8] = {0};
    int unread;
    make_connection();
    EQUAL(sendfile(client, create("file", "abcdef"), NULL, 100), 6);
    EQUAL(recv(server, text, 3, MSG_PEEK), 3);
    SAME_TEXT(text, "abc");
    OK(ioctl(server, FIONREAD, &unread));
    EQUAL(unread, 6);
    EXPECT(server, "abcdef");
    FAILS(recv(server, text, 1, MSG_DONTWAIT), EAGAIN);
}

TEST(waits_end_at_a_time_out_or_a_signal) {
    int listener = listening();
    struct timeval time = {0, 20000};
    make_connection();
    catch(SIGUSR1, 0);
    pid_t pest = pester(SIGUSR1);
    FAILS(read(server, &client, 1), EINTR);
    FAILS(accept(listener, NULL, NULL), EINTR);
    signal(SIGUSR1, SIG_IGN);
    dismiss(pest);
    OK(setsockopt(server, SOL_SOCKET, SO_RCVTIMEO, &time, sizeof time));
    OK(setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &time, sizeof time));
    FAILS(read(server, &client, 1), EAGAIN);
    FAILS(accept(listener, NULL, NULL), EAGAIN);
}

TEST(options_read_back_and_pass_to_accepted_sockets) {
    int listener = listening();
    EQUAL(option(listener, SOL_SOCKET, SO_ACCEPTCONN), 1);
    EQUAL(option(listener, SOL_SOCKET, SO_DOMAIN), AF_INET);
    EQUAL(option(listener, SOL_SOCKET, SO_PROTOCOL), IPPROTO_TCP);
    EQUAL(option(bound(SOCK_DGRAM), SOL_SOCKET, SO_TYPE), SOCK_DGRAM);
    OK(set_option(listener, IPPROTO_TCP, TCP_NODELAY, 5));
    OK(set_option(listener, SOL_SOCKET, SO_KEEPALIVE, 1));
    OK(set_option(listener, IPPROTO_TCP, TCP_KEEPIDLE, 300));
    FAILS(set_option(listener, IPPROTO_TCP, TCP_KEEPCNT, 0), EINVAL);
    FAILS(set_option(listener, IPPROTO_TCP, 9999, 1), ENOPROTOOPT);
    calling(listener);
    server = OK(accept(listener, NULL, NULL));
    EQUAL(option(server, IPPROTO_TCP, TCP_NODELAY), 1);
    EQUAL(option(server, SOL_SOCKET, SO_KEEPALIVE), 1);
    EQUAL(option(server, IPPROTO_TCP, TCP_KEEPIDLE), 300);
    EQUAL(option(server, SOL_SOCKET, SO_ACCEPTCONN), 0);
}

TEST(one_epoll_serves_two_hundred_clients_by_edges) {
    enum { CLIENTS = 200 };
    int listener = listening(), epoll = OK(epoll_create1(0)), closed = 0;
    pid_t clients = CHILD({
        int fds[CLIENTS], answer;
        for (int index = 0; index < CLIENTS; index++)
            fds[index] = calling(listener);
        for (int round = 0; round < 3 * CLIENTS; round++)
            EQUAL(write(fds[round % CLIENTS], &round, 4), 4);
        for (int round = 0; round < 3 * CLIENTS; round++) {
            EQUAL(recv(fds[round % CLIENTS], &answer, 4, MSG_WAITALL), 4);
            EQUAL(answer, round);
        }
    });
    OK(fcntl(listener, F_SETFL, O_NONBLOCK));
    OK(epoll_ctl(epoll, EPOLL_CTL_ADD, listener, &(struct epoll_event){EPOLLIN | EPOLLET, {.fd = listener}}));
    for (struct epoll_event event; closed < CLIENTS;) {
        EQUAL(epoll_wait(epoll, &event, 1, -1), 1);
        int fd = event.data.fd, got;
        char bytes[16];
        if (fd == listener)
            while ((got = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0)
                OK(epoll_ctl(epoll, EPOLL_CTL_ADD, got, &(struct epoll_event){EPOLLIN | EPOLLET, {.fd = got}}));
        else
            while ((got = read(fd, bytes, sizeof bytes)) > 0)
                EQUAL(write(fd, bytes, got), got);
        if (got == 0)
            closed += 1 + OK(close(fd));
        else
            EQUAL(errno, EAGAIN);
    }
    EXITS(clients, 0);
}

ROLE(greet_on_standard_output) {
    EQUAL(option(1, SOL_SOCKET, SO_DOMAIN), AF_INET);
    PUT(1, "hello");
    return 0;
}

TEST(a_connection_outlasts_exec_and_can_be_passed) {
    int ends[2];
    char control[CMSG_SPACE(sizeof(int))] __attribute__((aligned(8))) = {0}, byte = 0;
    struct msghdr message = {.msg_iov = &(struct iovec){&byte, 1}, .msg_iovlen = 1};
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    pid_t child = CHILD({
        EQUAL(recvmsg(ends[1], &message, 0), 1);
        OK(dup2(*(int *)CMSG_DATA(CMSG_FIRSTHDR(&message)), 1));
        OK(execl(self, self, "--as=greet_on_standard_output", NULL));
    });
    make_connection();
    *CMSG_FIRSTHDR(&message) = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &server, sizeof server);
    EQUAL(sendmsg(ends[0], &message, 0), 1);
    OK(close(server));
    EXPECT(client, "hello");
    SAME_TEXT(read_once(client), "");
    EXITS(child, 0);
}

TEST(a_send_keeps_the_vector_registers) {
    make_connection();
    register double kept __asm__("xmm7") = 1.25;
    long result = SYS_write;
    __asm__ volatile("syscall" : "+a"(result), "+x"(kept) : "D"(client), "S"("x"), "d"(1) : "rcx", "r11", "memory");
    CHECK(result == 1 && kept == 1.25);
}

TEST(datagrams_keep_their_bounds_and_name_their_sender) {
    static char large[65508];
    int receiver = bound(SOCK_DGRAM), sender = bound(SOCK_DGRAM), unread;
    struct sockaddr_in from;
    struct msghdr message = {&from, sizeof from, &(struct iovec){large, 4}, 1};
    EQUAL(readiness(receiver), POLLOUT);
    EQUAL(send_to(sender, receiver, "too long", 8), 8);
    EQUAL(send_to(sender, receiver, "", 0), 0);
    EQUAL(send_to(sender, receiver, "third", 5), 5);
    EQUAL(recv(receiver, large, 1, MSG_PEEK | MSG_TRUNC), 8);
    OK(ioctl(receiver, FIONREAD, &unread));
    EQUAL(unread, 8);
    EQUAL(recvmsg(receiver, &message, 0), 4);
    CHECK(message.msg_flags == MSG_TRUNC && same(from, name_of(getsockname, sender)));
    EQUAL(recv(receiver, large, 10, 0), 0);
    SAME_TEXT(read_once(receiver), "third");
    FAILS(recv(receiver, large, 10, MSG_DONTWAIT), EAGAIN);
    FAILS(send(sender, "x", 1, 0), EDESTADDRREQ);
    FAILS(send_to(sender, receiver, large, 65508), EMSGSIZE);
    for (int round = 1; round < 9; round++) {
        EQUAL(send_to(sender, receiver, memset(large, round, 65507), 65507), 65507);
        EQUAL(recv(receiver, memset(large, 0, 65507), sizeof large, 0), 65507);
        CHECK(all_are(large, 65507, round));
    }
}

TEST(a_connected_datagram_socket_hears_only_its_peer) {
    int one = OK(socket(AF_INET, SOCK_DGRAM, 0)), peer = bound(SOCK_DGRAM), stranger = bound(SOCK_DGRAM);
    OK(connect_to(one, peer));
    CHECK(same(name_of(getpeername, one), name_of(getsockname, peer)));
    OK(send_to(stranger, one, "no", 2));
    OK(send_to(peer, one, "yes", 3));
    SAME_TEXT(read_once(one), "yes");
    // The peer keeps its port, and now takes nothing from this one.
    OK(connect_to(peer, stranger));
    PUT(one, "hello?");
    FAILS(read(one, &client, 1), ECONNREFUSED);
    OK(connect(peer, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)));
    FAILS(send(peer, "x", 1, 0), EDESTADDRREQ);
}

TEST(datagrams_that_have_no_room_are_lost_whole) {
    int receiver = bound(SOCK_DGRAM), sender = bound(SOCK_DGRAM), numbers[250], count = 0;
    for (int index = 0; index < 2000; index++) {
        numbers[0] = numbers[249] = index;
        EQUAL(send_to(sender, receiver, numbers, sizeof numbers), sizeof numbers);
    }
    for (wait_for(receiver, POLLIN); readiness(receiver) & POLLIN; count++) {
        EQUAL(read(receiver, numbers, sizeof numbers), sizeof numbers);
        CHECK(numbers[0] == count && numbers[249] == count);
    }
    CHECK(count > 50);
}
