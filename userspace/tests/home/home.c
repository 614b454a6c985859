// What is true of /home and not of every file system. These tests use the POSIX tests' harness, and run in a
// directory of a small store.

#include "../posix/test.h"

#include <dirent.h>
#include <sys/statvfs.h>

static long free_frames(const char *path) {
    struct statvfs system;
    OK(statvfs(path, &system));
    return system.f_bfree;
}

static struct stat status_at(const char *path) {
    struct stat status;
    OK(lstat(path, &status));
    return status;
}

static bool exists(const char *path) {
    return access(path, F_OK) == 0;
}

static const char *numbered(long number) {
    static char name[32];
    snprintf(name, sizeof name, "file-%ld", number);
    return name;
}

static long count_names(const char *path) {
    DIR *directory = opendir(path);
    long count = 0;
    while (readdir(directory))
        count++;
    OK(closedir(directory));
    return count - 2;
}

TEST(names_do_not_cross_between_memory_and_the_store) {
    make_file("stored", "");
    make_file("/tmp/volatile", "");
    CHECK(status_at("stored").st_dev != status_at("/tmp/volatile").st_dev);
    EQUAL(status_at("stored").st_dev, status_at("/home").st_dev);
    FAILS(rename("stored", "/tmp/volatile"), EXDEV);
    FAILS(rename("/tmp/volatile", "new"), EXDEV);
    FAILS(link("stored", "/tmp/new"), EXDEV);
    FAILS(link("/tmp/volatile", "new"), EXDEV);
    FAILS(link("/dev/log", "new"), EXDEV);
    OK(unlink("/tmp/volatile"));
}

TEST(home_stays_where_it_is) {
    OK(mkdir("/other", 0755));
    FAILS(rmdir("/home"), EBUSY);
    FAILS(rename("/home", "/elsewhere"), EBUSY);
    FAILS(rename("/home", "/tmp/home"), EBUSY);
    FAILS(rename("/other", "/home"), EBUSY);
    OK(rmdir("/other"));
    EQUAL(status_at("/home/..").st_ino, status_at("/").st_ino);
    EQUAL(status_at("/home").st_nlink, 1);
    CHECK(strncmp(getcwd((char[PATH_MAX]){0}, PATH_MAX), "/home/", 6) == 0);
}

// Writes to a new file until the store is full, and returns it.
static int fill_store(void) {
    static const char block[100 * PAGE + 1];
    int fd = create("filler", "");
    long total = 0;
    for (long count; (count = write(fd, block, sizeof block)) > 0;)
        total += count;
    EQUAL(errno, ENOSPC);
    EQUAL(status_of(fd).st_size, total);
    EQUAL(free_frames("."), 0);
    return fd;
}

TEST(a_full_store_refuses_what_needs_room_and_does_the_rest) {
    int sparse = create("sparse", ""), old = create("old", "text");
    OK(ftruncate(sparse, 4 * PAGE));
    OK(mkdir("directory", 0755));
    int filler = fill_store();

    FAILS(open("new", O_WRONLY | O_CREAT, 0644), ENOSPC);
    FAILS(mkdir("new", 0755), ENOSPC);
    FAILS(symlink("old", "new"), ENOSPC);
    FAILS(mkfifo("new", 0644), ENOSPC);
    FAILS(pwrite(sparse, "x", 1, PAGE), ENOSPC);
    FAILS(pwrite(old, "x", 1, PAGE), ENOSPC);
    EQUAL(count_names("."), 4);
    char *pages = (char *)OK(mmap(NULL, 4 * PAGE, READ_WRITE, MAP_SHARED, sparse, 0));
    CHECK(all_are(pages, 4 * PAGE, 0));
    EXITS(CHILD(signal(SIGBUS, _exit); pages[PAGE] = 1), SIGBUS);

    PUT(old, "overwritten");
    OK(fsync(old));
    OK(ftruncate(sparse, PAGE + 1));
    OK(ftruncate(sparse, 100 * PAGE));
    OK(chmod("old", 0600));
    OK(rename("old", "renamed"));
    OK(rmdir("directory"));
    OK(ftruncate(filler, 0));
    make_file("new", "room again");
    SAME_TEXT(content_of("renamed"), "overwritten");
}

TEST(a_directory_that_cannot_grow_refuses_names_until_there_is_room) {
    make_file("file", "");
    int filler = fill_store(), count = 0;
    while (link("file", numbered(count)) == 0)
        count++;
    EQUAL(errno, ENOSPC);
    EQUAL(status_at("file").st_nlink, count + 1);
    EQUAL(count_names("."), count + 2);
    OK(unlink("filler"));
    OK(close(filler));
    for (int more = 0; more < 200; more++)
        OK(link("file", numbered(count++)));
    EQUAL(count_names("."), count + 1);
}

// The file and the directory each go back and forth between two names.
static void shuttle(void) {
    for (;;) {
        rename("a/file", "b/file");
        rename("a/inner", "b/inner");
        close(open("a/new", O_WRONLY | O_CREAT, 0644));
        rename("a/new", "b/replaced");
        rename("b/file", "a/file");
        rename("b/inner", "a/inner");
    }
}

static void check_shuttled(void) {
    CHECK(exists("a/file") != exists("b/file"));
    CHECK(exists("a/inner") != exists("b/inner"));
    const char *parent = exists("a/inner") ? "a" : "b";
    EQUAL(status_at(*parent == 'a' ? "a/inner/.." : "b/inner/..").st_ino, status_at(parent).st_ino);
    EQUAL(status_at(exists("a/file") ? "a/file" : "b/file").st_nlink, 1);
}

// Kills `shuttle` at many instants. With `reap_first`, the check that follows comes after the wait.
static void kill_shuttles(bool reap_first) {
    OK(mkdir("a", 0755));
    OK(mkdir("b", 0755));
    OK(mkdir("a/inner", 0755));
    int file = create("a/file", "");
    make_file("b/replaced", "");
    long before = free_frames(".");
    for (int round = 0; round < 60; round++) {
        struct pipe alive = make_pipe(0);
        pid_t victim = CHILD(PUT(alive.writer, "!"); shuttle());
        OK(close(alive.writer));
        EXPECT(alive.reader, "!");
        usleep(round * 131);
        OK(kill(victim, SIGKILL));
        SAME_TEXT(read_once(alive.reader), "");
        OK(close(alive.reader));
        if (!reap_first)
            check_shuttled();
        DIES(victim, SIGKILL);
        // Neither of these goes through the directories.
        EQUAL(status_of(file).st_nlink, 1);
        long taken = before - free_frames(".");
        EQUAL(taken, exists("a/new"));
        check_shuttled();
    }
}

TEST(a_killed_renamer_leaves_one_name_and_no_leak_once_it_is_waited_for) {
    kill_shuttles(true);
}

TEST(a_killed_renamer_leaves_one_name_even_before_it_is_waited_for) {
    kill_shuttles(false);
}

TEST(a_killed_writer_leaves_no_page_past_the_end) {
    static const char block[64 * PAGE];
    int fd = create("file", "");
    for (int round = 0; round < 30; round++) {
        pid_t victim = CHILD(for (;; ftruncate(fd, 0)) pwrite(fd, block, sizeof block, 0));
        usleep(2000 + round * 211);
        dismiss(victim);
        EQUAL(status_of(fd).st_blocks * 512, status_of(fd).st_size);
    }
}

// Each tries to move its own directory into the other's, which must never make a cycle.
static void nest(const char *own, const char *nested) {
    for (int round = 0; round < 150; round++)
        if (rename(own, nested) == 0)
            OK(rename(nested, own));
        else
            CHECK(errno == ENOENT || errno == EINVAL);
}

TEST(directories_that_move_into_each_other_stay_in_the_tree) {
    OK(mkdir("a", 0755));
    OK(mkdir("b", 0755));
    pid_t other = CHILD(nest("a", "b/a"));
    nest("b", "a/b");
    EXITS(other, 0);
    EQUAL(count_names("."), 2);
    EQUAL(count_names("a") + count_names("b"), 0);
}

// Prints what each file of a directory costs, in bytes, and in the clock's nanoseconds.
ROLE(many) {
    long count = atol(arguments[0]), memory = free_frames("/"), store = free_frames(".");
    long start = now(CLOCK_MONOTONIC);
    for (long number = 0; number < count; number++)
        make_file(numbered(number), "one line of text\n");
    long created = now(CLOCK_MONOTONIC);
    EQUAL(count_names("."), count);
    long listed = now(CLOCK_MONOTONIC);
    for (long number = 0; number < count; number++)
        EQUAL(status_at(numbered(number)).st_size, 17);
    long found = now(CLOCK_MONOTONIC);
    printf("nvm %ld\ndram %ld\n", (store - free_frames(".")) * PAGE / count,
           (memory - free_frames("/")) * PAGE / count);
    printf("create %ld\nlist %ld\nlookup %ld\n", (created - start) / count, (listed - created) / count,
           (found - listed) / count);
    return 0;
}
