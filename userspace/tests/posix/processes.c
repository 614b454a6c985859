// Making processes, waiting for them, and their groups and sessions.

#include "test.h"

#include <spawn.h>
#include <sys/utsname.h>

TEST(a_forked_child_has_its_own_identity_and_memory) {
    static volatile int global = 1;
    volatile int local = 2, *heap = calloc(1, MIB);
    pid_t parent = getpid();
    struct pipe go = make_pipe(0);
    pid_t child = CHILD({
        CHECK(getpid() != parent && getppid() == parent && gettid() == getpid());
        EXPECT(go.reader, "!");
        CHECK(global == 1 && local == 2 && *heap == 0);
        global = local = *heap = 9;
        _exit(42);
    });
    global = local = *heap = 5;
    PUT(go.writer, "!");
    EXITS(child, 42);
    CHECK(global == 5 && local == 5 && *heap == 5);
}

static int count_generations(int left) {
    if (left > 0)
        EXITS(CHILD(_exit(count_generations(left - 1))), left - 1);
    return left;
}

TEST(children_nest_deeply_and_live_side_by_side) {
    count_generations(30);
    struct pipe go = make_pipe(0);
    pid_t children[100];
    for (int i = 0; i < COUNT(children); i++)
        children[i] = CHILD(EXPECT(go.reader, "!"); _exit(i));
    for (int i = 0; i < COUNT(children); i++)
        PUT(go.writer, "!");
    for (int i = COUNT(children) - 1; i >= 0; i--)
        EXITS(children[i], i);
}

TEST(a_vfork_child_shares_memory_but_not_descriptors_or_handlers) {
    static volatile int written;
    int fd = create("file", "text");
    catch(SIGUSR1, 0);
    pid_t child = vfork();
    if (child == 0) {
        let_others_block();
        written = getpid();
        close(fd);
        signal(SIGUSR1, SIG_IGN);
        _exit(7);
    }
    EQUAL(written, child);
    EXITS(child, 7);
    EXPECT(fd, "text");
    OK(raise(SIGUSR1));
    EQUAL(caught[SIGUSR1], 1);
}

ROLE(echo_input) {
    const char *text = read_once(0);
    PUT(1, text);
    return 0;
}

TEST(a_vfork_parent_resumes_when_the_child_executes_or_is_killed) {
    struct pipe input = make_pipe(0), output = make_pipe(0);
    pid_t child = vfork();
    if (child == 0) {
        dup2(input.reader, 0);
        dup2(output.writer, 1);
        _exit(execl(self, self, "--as=echo_input", NULL));
    }
    PUT(input.writer, "text");
    EXPECT(output.reader, "text");
    EXITS(child, 0);
    if ((child = vfork()) == 0)
        _exit(kill(getpid(), SIGKILL));
    DIES(child, SIGKILL);
}

TEST(posix_spawn_applies_its_actions_and_reports_failure) {
    struct pipe input = make_pipe(O_CLOEXEC);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input.reader, 0);
    posix_spawn_file_actions_addopen(&actions, 1, "output", O_WRONLY | O_CREAT, 0644);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    char *arguments[] = {self, "--as=echo_input", NULL};
    pid_t child;
    EQUAL(posix_spawn(&child, self, &actions, &attributes, arguments, environ), 0);
    EQUAL(getpgid(child), child);
    PUT(input.writer, "text");
    EXITS(child, 0);
    SAME_TEXT(content_of("output"), "text");
    EQUAL(posix_spawn(&child, "missing", NULL, NULL, arguments, environ), ENOENT);
    FAILS(wait(NULL), ECHILD);
}

TEST(a_zombie_stays_until_it_is_waited_for) {
    struct pipe go = make_pipe(0);
    pid_t child = CHILD(EXPECT(go.reader, "!"); _exit(0x1234));
    EQUAL(waitpid(-1, NULL, WNOHANG), 0);
    FAILS(waitpid(getpid(), NULL, 0), ECHILD);
    PUT(go.writer, "!");
    siginfo_t info;
    OK(waitid(P_PID, child, &info, WEXITED | WNOWAIT));
    CHECK(info.si_pid == child && info.si_code == CLD_EXITED && info.si_status == 0x34);
    OK(kill(child, 0));
    EXITS(child, 0x34);
    FAILS(kill(child, 0), ESRCH);
    FAILS(wait(NULL), ECHILD);
}

TEST(a_stopped_child_does_nothing_until_it_is_continued) {
    atomic_long *counter = map(PAGE, MAP_SHARED);
    pid_t child = CHILD(for (;;) ++*counter);
    while (*counter == 0) {}
    int status;
    OK(kill(child, SIGSTOP));
    EQUAL(waitpid(child, &status, WUNTRACED), child);
    CHECK(WIFSTOPPED(status) && WSTOPSIG(status) == SIGSTOP);
    long stopped_at = *counter;
    let_others_block();
    EQUAL(*counter, stopped_at);
    EQUAL(waitpid(child, &status, WUNTRACED | WNOHANG), 0);
    OK(kill(child, SIGCONT));
    EQUAL(waitpid(child, &status, WCONTINUED), child);
    CHECK(WIFCONTINUED(status));
    while (*counter == stopped_at) {}
    OK(kill(child, SIGSTOP));
    EQUAL(waitpid(child, &status, WUNTRACED), child);
    dismiss(child);
}

TEST(a_group_is_signalled_and_waited_for_as_one) {
    pid_t outsider = CHILD(_exit(3)), leader = CHILD(wait_forever()), member = CHILD(wait_forever());
    OK(setpgid(leader, 0));
    OK(setpgid(member, leader));
    EQUAL(getpgid(member), leader);
    OK(kill(-leader, SIGTERM));
    int status;
    pid_t first = OK(waitpid(-leader, &status, 0));
    EQUAL(status, SIGTERM);
    EQUAL(first + waitpid(-leader, &status, 0), leader + member);
    EQUAL(status, SIGTERM);
    FAILS(waitpid(-leader, NULL, 0), ECHILD);
    FAILS(kill(-leader, 0), ESRCH);
    EQUAL(waitpid(0, NULL, 0), outsider);
}

TEST(a_session_is_started_only_by_a_process_that_leads_no_group) {
    pid_t old_group = getpgrp();
    EXITS(CHILD(OK(setpgid(0, 0)); FAILS(setsid(), EPERM)), 0);
    EXITS(CHILD({
        EQUAL(setsid(), getpid());
        CHECK(getsid(0) == getpid() && getpgrp() == getpid());
        EXITS(CHILD(EQUAL(getsid(0), getppid()); FAILS(setpgid(0, old_group), EPERM)), 0);
        FAILS(setpgid(getppid(), 0), ESRCH);
    }), 0);
}

TEST(an_orphan_gets_a_new_parent) {
    struct pipe go = make_pipe(0), report = make_pipe(0);
    EXITS(CHILD({
        pid_t parent = getpid();
        CHILD(EXPECT(go.reader, "!"); CHECK(getppid() != parent); PUT(report.writer, "adopted"));
    }), 0);
    OK(close(report.writer));
    FAILS(wait(NULL), ECHILD);
    PUT(go.writer, "!");
    EXPECT(report.reader, "adopted");
    SAME_TEXT(read_once(report.reader), "");
}

TEST(ignoring_sigchld_leaves_no_zombies) {
    signal(SIGCHLD, SIG_IGN);
    CHILD(let_others_block());
    FAILS(wait(NULL), ECHILD);
}

TEST(uname_names_the_machine) {
    struct utsname names;
    OK(uname(&names));
    SAME_TEXT(names.machine, "x86_64");
}
