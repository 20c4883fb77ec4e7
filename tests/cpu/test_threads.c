/* The default thread count, on made-up cgroup trees and real affinity masks; and crews. */
#include "backend/crew.h"
#include "backend/host_threads.h"
#include "base/file.h"
#include "support/expect.h"

#include <ftw.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef struct control_file {
    const char *folder, *name, *text;
} control_file;

static const struct {
    const char *membership;
    control_file files[2];
    int threads;
} cases[] = {
    {"0::/\n", {{"", "cpu.max", "max 100000\n"}}, KILN_MAX_THREADS},
    {"0::/\n", {{"", "cpu.max", "250000 100000\n"}}, 3},
    {"0::/\n", {{"", "cpu.max", "10000 100000\n"}}, 1},
    {"0::/a/b\n", {{"a", "cpu.max", "200000 100000\n"}, {"a/b", "cpu.max", "400000 100000\n"}}, 2},
    {"0::/not/mounted\n", {{"", "cpu.max", "400000 100000\n"}}, 4},
    {"0::/a\n", {{"b", "cpu.max", "100000 100000\n"}}, KILN_MAX_THREADS},
    {"5:memory:/x\n4:cpu,cpuacct:/docker/1\n",
     {{"cpu,cpuacct", "cpu.cfs_quota_us", "300000\n"},
      {"cpu,cpuacct", "cpu.cfs_period_us", "50000\n"}},
     6},
    {"4:cpu:/\n",
     {{"cpu", "cpu.cfs_quota_us", "-1\n"}, {"cpu", "cpu.cfs_period_us", "100000\n"}},
     KILN_MAX_THREADS},
    {"nonsense", {{"", "cpu.max", ""}}, KILN_MAX_THREADS},
};

static void write_control_file(const char *root, control_file file, char out_path[256]) {
    snprintf(out_path, 256, "%s/%s", root, file.folder);
    KILN_EXPECT_OK(kiln_make_folders(out_path));
    snprintf(out_path, 256, "%s/%s/%s", root, file.folder, file.name);
    KILN_EXPECT_OK(kiln_write_file(out_path, file.text, strlen(file.text)));
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void quota_is_the_least_on_the_way_up(void **state) {
    (void)state;
    for (size_t i = 0; i < KILN_COUNT_OF(cases); i++) {
        char root[] = "/tmp/kiln-cgroup-XXXXXX", path[256];
        assert_non_null(mkdtemp(root));
        for (int f = 0; f < 2 && cases[i].files[f].name; f++)
            write_control_file(root, cases[i].files[f], path);
        write_control_file(root, (control_file){"", "membership", cases[i].membership}, path);
        int threads = kiln_cgroup_threads(path, root);
        nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
        assert_int_equal(threads, cases[i].threads);
    }
}

static void affinity_limits_the_default(void **state) {
    (void)state;
    cpu_set_t all, one;
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    int threads = kiln_available_threads();
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    assert_int_equal(threads, 1);
}

static void count_task(void *context, int64_t index) {
    ((int *)context)[index]++;
}

static void each_task_runs_once(void **state) {
    (void)state;
    enum {
        JOBS = 2000,
        TASKS = 13
    };
    for (int size = 1; size <= 5; size += 2) {
        kiln_crew *crew;
        int counts[TASKS] = {0};
        KILN_EXPECT_OK(kiln_crew_create(size, size > 3, &crew));
        for (int job = 0; job < JOBS; job++)
            kiln_crew_share(crew, count_task, counts, TASKS);
        kiln_crew_destroy(crew);
        for (int i = 0; i < TASKS; i++)
            assert_int_equal(counts[i], JOBS);
    }
}

static _Atomic pthread_t helper_thread;
static atomic_bool is_held, may_go_on;

static void meet_helper(void *context, int member) {
    (void)context;
    if (member > 0)
        helper_thread = pthread_self();
    while (!helper_thread)
        sched_yield();
}

static void hold_thread(int signal_number) {
    (void)signal_number;
    for (is_held = true; !may_go_on;)
        sleep(0);
}

static void an_absent_helper_delays_nothing(void **state) {
    (void)state;
    kiln_crew *crew;
    int counts[2] = {0};
    KILN_EXPECT_OK(kiln_crew_create(2, true, &crew));
    kiln_crew_run(crew, meet_helper, NULL);
    signal(SIGUSR1, hold_thread);
    pthread_kill(helper_thread, SIGUSR1);
    while (!is_held)
        sched_yield();
    alarm(20);
    kiln_crew_share(crew, count_task, counts, 2);
    alarm(0);
    may_go_on = true;
    kiln_crew_destroy(crew);
    assert_int_equal(counts[0] + counts[1], 2);
}

static void idle_helpers_sleep(void **state) {
    (void)state;
    kiln_crew *crew;
    int counts[2] = {0};
    KILN_EXPECT_OK(kiln_crew_create(2, false, &crew));
    for (int job = 0; job < 100; job++)
        kiln_crew_share(crew, count_task, counts, 2);
    clock_t start = clock();
    usleep(200000);
    double busy_seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    kiln_crew_destroy(crew);
    assert_true(busy_seconds < 0.05);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quota_is_the_least_on_the_way_up),
        cmocka_unit_test(affinity_limits_the_default),
        cmocka_unit_test(each_task_runs_once),
        cmocka_unit_test(an_absent_helper_delays_nothing),
        cmocka_unit_test(idle_helpers_sleep),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
