// Executing programs and scripts.

#include "test.h"

#include <elf.h>
#include <sys/auxv.h>

ROLE(exit_with) {
    return atoi(arguments[0]);
}

// Writes its arguments and its environment to the file `words`.
ROLE(record) {
    FILE *file = fopen("words", "w");
    for (char **word = arguments; *word; word++)
        fprintf(file, "<%s>", *word);
    for (char **word = environ; *word; word++)
        fprintf(file, "[%s]", *word);
    return fclose(file);
}

static void make_program(const char *path, const void *bytes, size_t size) {
    int fd = OK(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0755));
    EQUAL(write(fd, bytes, size), size);
    OK(close(fd));
}

static void make_script(const char *path, const char *text) {
    make_program(path, text, strlen(text));
}

static int execute(char *path) {
    return execve(path, (char *[]){path, "argument", NULL}, (char *[]){NULL});
}

// A private copy of this program's file.
static Elf64_Ehdr *own_image(size_t *size) {
    int fd = OK(open(self, O_RDONLY));
    *size = status_of(fd).st_size;
    Elf64_Ehdr *image = malloc(*size);
    EQUAL(read(fd, image, *size), *size);
    return image;
}

TEST(arguments_and_environment_arrive_unchanged) {
    char *arguments[] = {"any name", "--as=record", "", "two words", NULL}, *variables[] = {"A=1", "B", NULL};
    EXITS(CHILD(OK(execve(self, arguments, variables))), 0);
    SAME_TEXT(content_of("words"), "<><two words>[A=1][B]");
}

static volatile int initialized = 5, zeroed;

ROLE(check_inheritance) {
    CHECK(initialized == 5 && zeroed == 0);
    EQUAL(getpid(), atoi(arguments[0]));
    EXPECT(20, "rest");
    FAILS(fcntl(21, F_GETFD), EBADF);
    EQUAL(umask(0), 077);
    OK(access("../inner", F_OK));
    CHECK(signal(SIGUSR1, SIG_DFL) == SIG_DFL && signal(SIGUSR2, SIG_DFL) == SIG_IGN);
    sigset_t pending;
    OK(sigpending(&pending));
    CHECK(sigismember(&pending, SIGTERM));
    CHECK(alarm(0) > 0);
    EQUAL(getauxval(AT_PAGESZ), PAGE);
    CHECK(!all_are((void *)getauxval(AT_RANDOM), 16, 0));
    return 0;
}

TEST(exec_keeps_the_process_and_replaces_the_program) {
    EXITS(CHILD({
        initialized = zeroed = 9;
        OK(dup2(create("file", "the rest"), 20));
        OK(dup3(20, 21, O_CLOEXEC));
        EXPECT(20, "the ");
        OK(mkdir("inner", 0755));
        OK(chdir("inner"));
        umask(077);
        catch(SIGUSR1, 0);
        signal(SIGUSR2, SIG_IGN);
        OK(sigprocmask(SIG_BLOCK, only(SIGTERM), NULL));
        OK(kill(getpid(), SIGTERM));
        alarm(10000);
        char pid[16];
        sprintf(pid, "%d", getpid());
        OK(execl(self, self, "--as=check_inheritance", pid, NULL));
    }), 0);
}

ROLE(sleeper) {
    wait_forever();
}

TEST(a_close_on_exec_pipe_ends_at_exec) {
    struct pipe pipe = make_pipe(O_CLOEXEC);
    pid_t child = CHILD(OK(execl(self, self, "--as=sleeper", NULL)));
    OK(close(pipe.writer));
    SAME_TEXT(read_once(pipe.reader), "");
    dismiss(child);
}

TEST(a_script_goes_to_its_interpreter) {
    OK(symlink(self, "interpreter"));
    make_script("script", "#! ./interpreter \t--as=record \nthe body\n");
    EXITS(CHILD(OK(execute("./script"))), 0);
    SAME_TEXT(content_of("words"), "<./script><argument>");
    make_script("nested", "#!script one argument");
    EXITS(CHILD(OK(execute("nested"))), 0);
    SAME_TEXT(content_of("words"), "<script><one argument><nested><argument>");
}

TEST(what_is_not_a_program_is_refused) {
    make_file("plain", "#!/bin/sh\n");
    make_script("empty", "");
    make_script("text", "echo hello\n");
    make_script("lost", "#!missing\n");
    make_script("endless", "#!endless\n");
    int fd = OK(open("plain", O_RDONLY | O_CLOEXEC));
    FAILS(execute("missing"), ENOENT);
    FAILS(execute("."), EACCES);
    FAILS(execute("plain"), EACCES);
    FAILS(execute("empty"), ENOEXEC);
    FAILS(execute("text"), ENOEXEC);
    FAILS(execute("lost"), ENOENT);
    FAILS(execute("endless"), ELOOP);
    EXPECT(fd, "#!");
}

TEST(a_bad_elf_header_is_refused) {
    size_t size;
    Elf64_Ehdr *image = own_image(&size), good = *image, bad[] = {good, good, good, good, good};
    bad[0].e_ident[1] = 'X';
    bad[1].e_type = ET_REL;
    bad[2].e_machine = EM_NONE;
    bad[3].e_phentsize = 1;
    bad[4].e_phnum = 0;
    for (int i = 0; i < COUNT(bad); i++) {
        *image = bad[i];
        make_program("bad", image, size);
        FAILS(execute("bad"), ENOEXEC);
    }
    make_program("bad", &good, 20);
    FAILS(execute("bad"), ENOEXEC);
}

// Linux finds some faults only when the old program is gone, and then it kills the process.
static void expect_refusal_or_death(void *image, size_t size) {
    make_program("bad", image, size);
    pid_t child = CHILD(execute("bad"); CHECK(errno == ENOEXEC || errno == EINVAL || errno == ENOMEM));
    int status;
    EQUAL(waitpid(child, &status, 0), child);
    CHECK(status == 0 || WTERMSIG(status) == SIGSEGV || WTERMSIG(status) == SIGBUS);
}

TEST(bad_elf_segments_harm_only_the_process) {
    size_t size;
    Elf64_Ehdr *image = own_image(&size);
    expect_refusal_or_death(image, PAGE);
    Elf64_Phdr *segment = (Elf64_Phdr *)((char *)image + image->e_phoff);
    while (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
        segment++;
    Elf64_Phdr good = *segment, bad[] = {good, good, good, good};
    bad[0].p_vaddr = 0xffff800000000000;
    bad[1].p_memsz = -PAGE;
    bad[2].p_offset = 1L << 40;
    bad[3].p_memsz = 1;
    for (int i = 0; i < COUNT(bad); i++) {
        *segment = bad[i];
        expect_refusal_or_death(image, size);
    }
    *segment = good;
    image->e_entry = 0x8000000000000000;
    expect_refusal_or_death(image, size);
}

ROLE(remove_own_file) {
    OK(unlink(self));
    EXITS(CHILD(_exit(initialized)), 5);
    return 0;
}

TEST(a_program_outlives_its_file) {
    size_t size;
    void *image = own_image(&size);
    make_program("copy", image, size);
    EXITS(CHILD(OK(execl("copy", "copy", "--as=remove_own_file", NULL))), 0);
}

ROLE(check_long_argument) {
    return strlen(arguments[0]) != 100000;
}

TEST(long_arguments_pass_and_endless_ones_give_e2big) {
    static char word[100001], *words[1000];
    memset(word, 'x', sizeof word - 1);
    EXITS(CHILD(OK(execl(self, self, "--as=check_long_argument", word, NULL))), 0);
    for (int i = 0; i < COUNT(words) - 1; i++)
        words[i] = word;
    FAILS(execv(self, words), E2BIG);
}

ROLE(check_is_main_thread) {
    EQUAL(gettid(), getpid());
    return 23;
}

static void *spin(void *unused) {
    for (;;) {}
    return unused;
}

static void *execute_from_thread(void *unused) {
    OK(execl(self, self, "--as=check_is_main_thread", NULL));
    return unused;
}

TEST(exec_from_a_thread_ends_the_other_threads) {
    EXITS(CHILD({
        pthread_t thread;
        EQUAL(pthread_create(&thread, NULL, spin, NULL), 0);
        EQUAL(pthread_create(&thread, NULL, execute_from_thread, NULL), 0);
        wait_forever();
    }), 23);
}

// The runner's leak check is the other half of this test.
TEST(two_thousand_fork_exec_rounds) {
    for (int round = 0; round < 2000; round++) {
        char status[16];
        sprintf(status, "%d", round % 64);
        EXITS(CHILD(OK(execl(self, self, "--as=exit_with", status, NULL))), round % 64);
    }
}
