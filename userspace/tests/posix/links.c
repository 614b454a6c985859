// Hard and symbolic links.

#include "test.h"

TEST(hard_links_are_counted_names_of_one_file) {
    int fd = create("first", "");
    OK(link("first", "second"));
    EQUAL(status_of(fd).st_nlink, 2);
    PUT(fd, "text");
    OK(rename("first", "second"));
    OK(unlink("first"));
    EQUAL(status_of(fd).st_nlink, 1);
    OK(close(fd));
    SAME_TEXT(content_of("second"), "text");
}

TEST(link_refuses_directories_and_taken_names) {
    make_file("file", "");
    OK(mkdir("directory", 0755));
    FAILS(link("directory", "link"), EPERM);
    FAILS(link("file", "directory"), EEXIST);
    FAILS(link("missing", "link"), ENOENT);
    FAILS(symlink("anything", "file"), EEXIST);
}

TEST(a_symbolic_link_is_resolved_from_its_own_directory) {
    OK(mkdir("a", 0755));
    OK(mkdir("a/b", 0755));
    make_file("a/file", "inner");
    make_file("file", "outer");
    OK(symlink("file", "a/relative"));
    OK(symlink("a/b", "deep"));
    OK(symlink(realpath("file", NULL), "a/absolute"));
    SAME_TEXT(content_of("a/relative"), "inner");
    SAME_TEXT(content_of("deep/../file"), "inner");
    SAME_TEXT(content_of("deep/../absolute"), "outer");
}

TEST(some_calls_act_on_the_link_itself) {
    make_file("file", "text");
    OK(symlink("file", "link"));
    struct stat status;
    OK(lstat("link", &status));
    CHECK(S_ISLNK(status.st_mode) && status.st_size == 4);
    char target[] = "------";
    EQUAL(readlink("link", target, 2), 2);
    SAME_TEXT(target, "fi----");
    EQUAL(readlink("link", target, 6), 4);
    SAME_TEXT(target, "file--");
    FAILS(readlink("file", target, 6), EINVAL);
    FAILS(open("link", O_RDONLY | O_NOFOLLOW), ELOOP);
    OK(rename("link", "moved"));
    OK(unlink("moved"));
    SAME_TEXT(content_of("file"), "text");
}

TEST(creating_through_a_dangling_link_makes_its_target) {
    OK(symlink("target", "link"));
    FAILS(open("link", O_RDONLY), ENOENT);
    FAILS(open("link", O_WRONLY | O_CREAT | O_EXCL, 0644), EEXIST);
    make_file("link", "text");
    SAME_TEXT(content_of("target"), "text");
}

TEST(forty_links_are_followed_and_a_loop_is_not) {
    make_file("0", "text");
    for (int i = 1; i <= 40; i++) {
        char target[16], name[16];
        sprintf(target, "%d", i - 1);
        sprintf(name, "%d", i);
        OK(symlink(target, name));
    }
    SAME_TEXT(content_of("40"), "text");
    OK(symlink("loop/below", "loop"));
    FAILS(open("loop", O_RDONLY), ELOOP);
}

TEST(a_symbolic_link_never_dangles_while_it_is_renamed_over) {
    make_file("file", "text");
    OK(symlink("file", "link"));
    atomic_bool *done = map(PAGE, MAP_SHARED);
    pid_t reader = CHILD(do EQUAL(readlink("link", (char[8]){0}, 8), 4); while (!*done));
    for (int i = 0; i < 300; i++) {
        OK(symlink("file", "next"));
        OK(rename("next", "link"));
    }
    *done = true;
    EXITS(reader, 0);
}
