// Directories, renaming and the working directory.

#include "test.h"

#include <dirent.h>

static ino_t inode_of(const char *path) {
    struct stat status;
    OK(stat(path, &status));
    return status.st_ino;
}

static const char *numbered(int number) {
    static char name[32];
    sprintf(name, "entry-%d", number);
    return name;
}

// The number in the next entry that `numbered` named, or -1 at the end.
static int next_number(DIR *directory) {
    int number;
    for (struct dirent *entry; (entry = readdir(directory));)
        if (sscanf(entry->d_name, "entry-%d", &number) == 1)
            return number;
    return -1;
}

TEST(a_listing_gives_names_types_and_inodes) {
    make_file("file", "");
    OK(mkdir("directory", 0755));
    OK(symlink("file", "link"));
    OK(mkfifo("pipe", 0644));
    const char *names[] = {".", "..", "directory", "file", "link", "pipe"};
    int types[] = {DT_DIR, DT_DIR, DT_DIR, DT_REG, DT_LNK, DT_FIFO};
    struct dirent **entries;
    EQUAL(scandir(".", &entries, NULL, alphasort), COUNT(names));
    for (int i = 0; i < COUNT(names); i++) {
        SAME_TEXT(entries[i]->d_name, names[i]);
        EQUAL(entries[i]->d_type, types[i]);
    }
    EQUAL(entries[3]->d_ino, inode_of("file"));
    CHECK(inode_of("file") != inode_of("directory"));
}

TEST(only_an_empty_directory_can_be_removed) {
    OK(mkdir("directory/", 0777));
    EQUAL(status_of(OK(open("directory", O_RDONLY))).st_mode & (S_IFMT | 0777), S_IFDIR | 0755);
    FAILS(mkdir("directory", 0755), EEXIST);
    FAILS(mkdir("missing/directory", 0755), ENOENT);
    make_file("directory/file", "");
    FAILS(rmdir("directory"), ENOTEMPTY);
    FAILS(rmdir("directory/file"), ENOTDIR);
    FAILS(rmdir("directory/."), EINVAL);
    FAILS(unlink("directory"), EISDIR);
    OK(unlink("directory/file"));
    OK(rmdir("directory"));
    FAILS(rmdir("directory"), ENOENT);
}

TEST(rename_replaces_a_file_that_stays_readable_where_it_is_open) {
    int replaced = create("target", "old");
    OK(mkdir("directory", 0755));
    make_file("directory/source", "new");
    ino_t inode = inode_of("directory/source");
    OK(rename("directory/source", "target"));
    FAILS(access("directory/source", F_OK), ENOENT);
    EQUAL(inode_of("target"), inode);
    OK(rename("target", "target"));
    SAME_TEXT(content_of("target"), "new");
    SAME_TEXT(read_once(replaced), "old");
    EQUAL(status_of(replaced).st_nlink, 0);
}

TEST(a_moved_directory_has_a_new_parent) {
    OK(mkdir("moved", 0755));
    OK(mkdir("parent", 0755));
    OK(mkdir("parent/empty", 0755));
    make_file("moved/file", "text");
    int moved = OK(open("moved", O_RDONLY));
    OK(rename("moved", "parent/empty"));
    SAME_TEXT(content_of("parent/empty/file"), "text");
    EQUAL(status_of(OK(openat(moved, "..", O_RDONLY))).st_ino, inode_of("parent"));
}

TEST(rename_refuses_to_lose_files_or_make_a_cycle) {
    OK(mkdir("full", 0755));
    OK(mkdir("full/inner", 0755));
    OK(mkdir("empty", 0755));
    make_file("file", "");
    FAILS(rename("file", "empty"), EISDIR);
    FAILS(rename("empty", "file"), ENOTDIR);
    FAILS(rename("full", "full/inner/cycle"), EINVAL);
    FAILS(rename("missing", "file"), ENOENT);
    FAILS(rename("file", "missing/file"), ENOENT);
    CHECK(rename("empty", "full") == -1 && (errno == ENOTEMPTY || errno == EEXIST));
}

TEST(a_name_never_vanishes_while_it_is_renamed_over) {
    make_file("target", "text");
    atomic_bool *done = map(PAGE, MAP_SHARED);
    pid_t reader = CHILD(do SAME_TEXT(content_of("target"), "text"); while (!*done));
    for (int i = 0; i < 300; i++) {
        make_file("next", "text");
        OK(rename("next", "target"));
    }
    *done = true;
    EXITS(reader, 0);
}

TEST(unlinking_while_listing_skips_nothing) {
    enum { ENTRIES = 400 };
    for (int i = 0; i < ENTRIES; i++)
        make_file(numbered(i), "");
    DIR *directory = opendir(".");
    int removed = 0;
    for (int number; (number = next_number(directory)) >= 0; removed++)
        OK(unlink(numbered(number)));
    EQUAL(removed, ENTRIES);
    rewinddir(directory);
    EQUAL(next_number(directory), -1);
}

TEST(five_thousand_entries_are_each_found_and_listed_once) {
    enum { ENTRIES = 5000 };
    static char seen[ENTRIES];
    for (int i = 0; i < ENTRIES; i++)
        make_file(numbered(i), "");
    DIR *directory = opendir(".");
    for (int number; (number = next_number(directory)) >= 0;)
        seen[number]++;
    CHECK(all_are(seen, ENTRIES, 1));
    for (int i = 0; i < ENTRIES; i += 2)
        OK(unlink(numbered(i)));
    for (int i = 0; i < ENTRIES; i++)
        EQUAL(access(numbered(i), F_OK), i % 2 ? 0 : -1);
}

TEST(seekdir_returns_to_where_telldir_was) {
    for (int i = 0; i < 10; i++)
        make_file(numbered(i), "");
    DIR *directory = opendir(".");
    CHECK(next_number(directory) >= 0);
    long place = telldir(directory);
    int number = next_number(directory);
    while (next_number(directory) >= 0) {}
    seekdir(directory, place);
    EQUAL(next_number(directory), number);
    rewinddir(directory);
    FAILS(syscall(SYS_getdents64, dirfd(directory), (char[8]){0}, 8), EINVAL);
}

TEST(at_calls_start_from_their_descriptor) {
    OK(mkdir("old", 0755));
    int base = OK(open("old", O_RDONLY | O_DIRECTORY));
    OK(rename("old", "base"));
    OK(mkdirat(base, "directory", 0755));
    int file = OK(openat(base, "directory/file", O_WRONLY | O_CREAT, 0644));
    OK(linkat(base, "directory/file", AT_FDCWD, "hard", 0));
    OK(symlinkat("../hard", base, "soft"));
    EQUAL(readlinkat(base, "soft", (char[16]){0}, 16), 7);
    struct stat status;
    OK(fstatat(base, "soft", &status, 0));
    EQUAL(status.st_ino, status_of(file).st_ino);
    OK(fstatat(base, "soft", &status, AT_SYMLINK_NOFOLLOW));
    CHECK(S_ISLNK(status.st_mode));
    OK(renameat(base, "directory/file", AT_FDCWD, "moved"));
    OK(faccessat(base, "../moved", F_OK, 0));
    OK(unlinkat(base, "directory", AT_REMOVEDIR));
    OK(unlinkat(base, "soft", 0));
    OK(rmdir("base"));
    FAILS(openat(file, "name", O_RDONLY), ENOTDIR);
    FAILS(openat(999, "name", O_RDONLY), EBADF);
    OK(openat(999, "/", O_RDONLY));
}

TEST(getcwd_follows_chdir_and_renames) {
    char top[PATH_MAX], path[PATH_MAX];
    CHECK(getcwd(top, sizeof top));
    int start = OK(open(".", O_RDONLY));
    OK(mkdir("a", 0755));
    OK(mkdir("a/b", 0755));
    OK(chdir("a//./b/../b/"));
    OK(renameat(start, "a", start, "z"));
    EXITS(CHILD(OK(chdir("/..")); SAME_TEXT(getcwd(path, sizeof path), "/")), 0);
    CHECK(getcwd(path, sizeof path));
    SAME_TEXT(path + strlen(top), "/z/b");
    FAILS(syscall(SYS_getcwd, path, 2), ERANGE);
    OK(fchdir(start));
    SAME_TEXT(getcwd(path, sizeof path), top);
    FAILS(fchdir(create("file", "")), ENOTDIR);
    FAILS(chdir("file"), ENOTDIR);
}

TEST(a_removed_working_directory_takes_no_new_entries) {
    OK(mkdir("gone", 0755));
    OK(chdir("gone"));
    OK(rmdir("../gone"));
    FAILS(open("file", O_WRONLY | O_CREAT, 0644), ENOENT);
    FAILS(mkdir("directory", 0755), ENOENT);
    FAILS(syscall(SYS_getcwd, (char[PATH_MAX]){0}, PATH_MAX), ENOENT);
}

TEST(two_directories_cannot_be_moved_into_each_other) {
    OK(mkdir("a", 0755));
    OK(mkdir("b", 0755));
    const char *moves[][2] = {{"a", "b/a"}, {"b", "a/b"}};
    pid_t movers[2];
    for (int i = 0; i < 2; i++)
        movers[i] = CHILD(for (int n = 0; n < 500; n++) if (rename(moves[i][0], moves[i][1]) == 0)
                              OK(rename(moves[i][1], moves[i][0])));
    for (int i = 0; i < 2; i++)
        EXITS(movers[i], 0);
    OK(rmdir("a"));
    OK(rmdir("b"));
}

TEST(a_directory_is_never_removed_with_a_new_file_in_it) {
    atomic_bool *done = map(PAGE, MAP_SHARED);
    pid_t remover = CHILD(while (!*done) mkdir("directory", 0755), rmdir("directory"));
    for (int i = 0; i < 1000; i++) {
        mkdir("directory", 0755);
        int fd = open("directory/file", O_WRONLY | O_CREAT, 0644);
        CHECK(fd >= 0 || errno == ENOENT);
        if (fd >= 0) {
            OK(close(fd));
            OK(unlink("directory/file"));
        }
    }
    *done = true;
    EXITS(remover, 0);
}

TEST(a_path_may_pass_through_a_hundred_directories) {
    char path[PATH_MAX] = ".", deepest[PATH_MAX];
    for (int i = 0; i < 100; i++)
        OK(mkdir(strcat(path, "/below"), 0755));
    OK(symlink(path, "link"));
    make_file("link/file", "text");
    OK(chdir(path));
    CHECK(getcwd(deepest, sizeof deepest));
    SAME_TEXT(content_of(strcat(deepest, "/file")), "text");
}

TEST(of_two_racing_renames_of_one_file_exactly_one_succeeds) {
    enum { FILES = 400 };
    char from[16], to[16];
    for (int file = 0; file < FILES; file++) {
        snprintf(from, sizeof from, "open%d", file);
        make_file(from, "");
    }
    int *claims = map(PAGE, MAP_SHARED);
    pid_t racers[2];
    for (int racer = 0; racer < 2; racer++) {
        racers[racer] = CHILD(for (int file = 0; file < FILES; file++) {
            snprintf(from, sizeof from, "open%d", file);
            snprintf(to, sizeof to, "taken%d", file);
            claims[racer] += rename(from, to) == 0;
        });
    }
    EXITS(racers[0], 0);
    EXITS(racers[1], 0);
    EQUAL(claims[0] + claims[1], FILES);
}
