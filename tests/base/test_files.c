/* Output files and the cache, when writing fails, is cut short or is contended. Each test has an
 * empty folder of its own, which is the working directory. */
#include "base/cache.h"
#include "base/file.h"
#include "support/expect.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    ENTRY_BYTES = 100000, /* several writes' worth */
    NOBODY = 65534,
};

/* Makes the file system look like one without O_TMPFILE. */
static bool lacks_unlinked_files;

int __real_open(const char *path, int flags, mode_t mode);
int __wrap_open(const char *path, int flags, mode_t mode);

int __wrap_open(const char *path, int flags, mode_t mode) {
    if (!lacks_unlinked_files || (flags & O_TMPFILE) != O_TMPFILE)
        return __real_open(path, flags, mode);
    errno = EOPNOTSUPP;
    return -1;
}

/* What each fsync was for: 'f' a file, and 'd' a folder. Capitals if "a" was in place by then. */
static char syncs[8];
static int sync_error;

int __wrap_fsync(int descriptor);

int __wrap_fsync(int descriptor) {
    struct stat info;
    fstat(descriptor, &info);
    const char *letters = access("a", F_OK) == 0 ? "FD" : "fd";
    size_t count = strlen(syncs);
    if (count + 1 < sizeof syncs)
        syncs[count] = letters[S_ISDIR(info.st_mode)];
    errno = sync_error;
    return sync_error ? -1 : 0;
}

static int enter_new_folder(void **state) {
    char *folder = *state = strdup("/tmp/kiln-test-XXXXXX");
    return !folder || !mkdtemp(folder) || chmod(folder, 0777) || chdir(folder);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static int remove_folder(void **state) {
    int failed = chdir("/") || nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return failed;
}

/* Hidden ones too. */
static size_t count_files(const char *folder) {
    char pattern[64];
    snprintf(pattern, sizeof pattern, "%s/{*,.[!.]*}", folder);
    glob_t found;
    size_t count = glob(pattern, GLOB_BRACE, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

static void expect_contents(const char *path, const char *text) {
    kiln_blob *file;
    KILN_EXPECT_OK(kiln_blob_map_file(path, &file));
    assert_int_equal(file->size, strlen(text));
    assert_memory_equal(file->data, text, file->size);
    kiln_blob_release(file);
}

static void write_text(const char *path, const char *text) {
    KILN_EXPECT_OK(kiln_write_file(path, text, strlen(text)));
}

static void limit_file_size(rlim_t bytes) {
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);
    limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
}

/* Root may write anything. */
static void give_up_root(bool gives_up) {
    if (getuid() == 0 && seteuid(gives_up ? NOBODY : 0) != 0)
        skip();
}

static void a_file_changes_only_at_the_commit(void **state) {
    (void)state;
    write_text("a", "old");
    assert_int_equal(chmod("a", 0640), 0);
    assert_int_equal(symlink("a", "link"), 0);
    kiln_output_file file;
    KILN_EXPECT_OK(kiln_output_file_open("link", &file));
    kiln_output_file_discard(&file);

    KILN_EXPECT_OK(kiln_output_file_open("link", &file));
    FILE *by_name = fopen(file.temporary, "w");
    assert_non_null(by_name);
    fputs("new", by_name);
    fclose(by_name);
    expect_contents("a", "old");
    KILN_EXPECT_OK(kiln_output_file_commit(&file));
    expect_contents("a", "new");
    struct stat info;
    assert_true(stat("a", &info) == 0 && (info.st_mode & 0777) == 0640);
    assert_int_equal(count_files("."), 2);
}

static void a_link_to_nothing_gets_its_file(void **state) {
    (void)state;
    assert_true(mkdir("in", 0755) == 0 && symlink("../a", "in/link") == 0);
    write_text("in/link", "new");
    expect_contents("a", "new");
    assert_int_equal(symlink("loop", "loop"), 0);
    KILN_EXPECT_FAILURE(kiln_write_file("loop", "", 0), KILN_IO_ERROR, strerror(ELOOP));
}

static void a_file_keeps_its_owner(void **state) {
    (void)state;
    write_text("a", "old");
    if (chown("a", NOBODY, NOBODY) != 0)
        skip();
    write_text("a", "new");
    struct stat info;
    assert_true(stat("a", &info) == 0 && info.st_uid == NOBODY && info.st_gid == NOBODY);
}

static void a_descriptor_is_written_where_it_stands(void **state) {
    (void)state;
    write_text("a", "old ");
    int log = open("a", O_WRONLY | O_APPEND, 0);
    char path[32];
    snprintf(path, sizeof path, "/dev/fd/%d", log);
    write_text(path, "new");
    close(log);
    expect_contents("a", "old new");
}

static void a_file_reaches_the_disk_before_its_name(void **state) {
    (void)state;
    memset(syncs, 0, sizeof syncs);
    kiln_cache_store("shelf", "entry", "bytes", 5);
    KILN_EXPECT_OK(kiln_write_expendable_file("b", "", 0));
    write_text("a", "old");
    assert_string_equal(syncs, "fD");

    sync_error = EIO;
    kiln_status failed = kiln_write_file("a", "new", 3);
    sync_error = EINVAL;
    kiln_status unsupported = kiln_write_file("b", "new", 3);
    sync_error = 0;
    KILN_EXPECT_FAILURE(failed, KILN_IO_ERROR, strerror(EIO));
    KILN_EXPECT_OK(unsupported);
    expect_contents("a", "old");
}

static void a_killed_writer_leaves_the_old_file(void **state) {
    (void)state;
    write_text("a", "old");
    pid_t child = fork();
    if (child == 0) {
        kiln_output_file files[2];
        if (kiln_output_file_open("a", &files[0]) || kiln_output_file_open("b", &files[1]))
            _exit(1);
        for (int i = 0; i < 2; i++)
            fprintf(files[i].stream, "%*s", ENTRY_BYTES, "");
        raise(SIGKILL);
    }
    int result;
    assert_true(waitpid(child, &result, 0) == child && WIFSIGNALED(result));
    expect_contents("a", "old");
    assert_int_not_equal(access("b", F_OK), 0);
    int probe = open(".", O_TMPFILE | O_WRONLY, 0600);
    assert_int_equal(count_files("."), probe >= 0 ? 1 : 3);
    if (probe >= 0)
        close(probe);
}

static void a_full_disk_leaves_the_old_file(void **state) {
    (void)state;
    static const char bytes[ENTRY_BYTES];
    write_text("a", "old");
    limit_file_size(10);
    kiln_status large = kiln_write_file("a", bytes, sizeof bytes);
    kiln_status buffered = kiln_write_file("b", bytes, 11);
    kiln_cache_store("shelf", "entry", bytes, sizeof bytes);
    limit_file_size(RLIM_INFINITY);
    KILN_EXPECT_FAILURE(large, KILN_IO_ERROR, strerror(EFBIG));
    KILN_EXPECT_FAILURE(buffered, KILN_IO_ERROR, "b: cannot write");
    expect_contents("a", "old");
    assert_int_equal(count_files("."), 2);
    assert_int_equal(count_files("shelf"), 0);
}

static void write_protection_holds(void **state) {
    (void)state;
    write_text("a", "old");
    kiln_cache_store("shelf", "entry", "old", 3);
    assert_true(chmod("a", 0444) == 0 && chmod("shelf", 0555) == 0);
    assert_int_equal(chmod("shelf/entry", 0444), 0);
    give_up_root(true);
    kiln_status file = kiln_write_file("a", "new", 3);
    kiln_status folder = kiln_make_folders("shelf/inner");
    kiln_cache_store("shelf", "other", "new", 3);
    kiln_blob *entry = kiln_cache_load("shelf", "entry");
    give_up_root(false);
    assert_int_equal(chmod("shelf", 0755), 0);
    KILN_EXPECT_FAILURE(file, KILN_IO_ERROR, strerror(EACCES));
    KILN_EXPECT_FAILURE(folder, KILN_IO_ERROR, strerror(EACCES));
    KILN_EXPECT_FAILURE(kiln_make_folders("a/inner"), KILN_IO_ERROR, "a file has that name");
    expect_contents("a", "old");
    assert_int_equal(count_files("shelf"), 1);
    assert_non_null(entry);
    kiln_blob_release(entry);
}

static void a_damaged_entry_is_absent(void **state) {
    (void)state;
    kiln_cache_store("shelf", "entry", "bytes", 5);
    kiln_blob *stored;
    KILN_EXPECT_OK(kiln_blob_map_file("shelf/entry", &stored));
    char altered[64];
    for (size_t i = 0; i < stored->size; i++) {
        KILN_EXPECT_OK(kiln_write_file("shelf/entry", stored->data, i));
        assert_null(kiln_cache_load("shelf", "entry"));
        memcpy(altered, stored->data, stored->size);
        altered[i] ^= 1;
        KILN_EXPECT_OK(kiln_write_file("shelf/entry", altered, stored->size));
        assert_null(kiln_cache_load("shelf", "entry"));
    }
    KILN_EXPECT_OK(kiln_write_file("shelf/renamed", stored->data, stored->size));
    assert_null(kiln_cache_load("shelf", "renamed"));
    kiln_blob_release(stored);
}

/* Whether every load, between stores of its own version, gave someone's whole entry. */
static bool contend(int version) {
    static char bytes[ENTRY_BYTES];
    memset(bytes, version, sizeof bytes);
    for (int turn = 0; turn < 20; turn++) {
        kiln_cache_store("shelf", "entry", bytes, sizeof bytes);
        kiln_blob *entry = kiln_cache_load("shelf", "entry");
        bool is_whole = entry && entry->size == sizeof bytes &&
                        memcmp(entry->data, (char *)entry->data + 1, sizeof bytes - 1) == 0;
        kiln_blob_release(entry);
        if (!is_whole)
            return false;
    }
    return true;
}

static void eight_processes_share_an_entry(void **state) {
    (void)state;
    for (int i = 0; i < 8; i++)
        if (fork() == 0)
            _exit(contend(i) ? 0 : 1);
    for (int i = 0, result; i < 8; i++)
        assert_true(wait(&result) > 0 && result == 0);
    assert_int_equal(count_files("shelf"), 1);
}

#define IN_NEW_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_new_folder, remove_folder)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_NEW_FOLDER(a_file_changes_only_at_the_commit),
        IN_NEW_FOLDER(a_link_to_nothing_gets_its_file),
        IN_NEW_FOLDER(a_file_keeps_its_owner),
        IN_NEW_FOLDER(a_descriptor_is_written_where_it_stands),
        IN_NEW_FOLDER(a_file_reaches_the_disk_before_its_name),
        IN_NEW_FOLDER(a_killed_writer_leaves_the_old_file),
        IN_NEW_FOLDER(a_full_disk_leaves_the_old_file),
        IN_NEW_FOLDER(write_protection_holds),
        IN_NEW_FOLDER(a_damaged_entry_is_absent),
        IN_NEW_FOLDER(eight_processes_share_an_entry),
    };
    setenv("KILN_CACHE_DIR", ".", true);
    umask(022);
    int failures = cmocka_run_group_tests_name("unlinked files", tests, NULL, NULL);
    lacks_unlinked_files = true;
    return failures + cmocka_run_group_tests_name("named files", tests, NULL, NULL);
}
