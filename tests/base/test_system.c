/* Cores and memory: the real affinity mask, and cgroups in an imitation of the root folder. */
#define _GNU_SOURCE

#include <ftw.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/quota.h"
#include "base/text.h"
#include "support/testing.h"

static const memory_status machine = {.total = 1 << 30, .free = 1 << 30};

static char root[64];

static int make_root(void **state) {
    (void)state;
    root[0] = '\0';
    text_append(root, sizeof root, "root-XXXXXX");
    return mkdtemp(root) == NULL;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *where) {
    (void)status;
    (void)type;
    (void)where;
    return remove(path);
}

static int remove_root(void **state) {
    (void)state;
    return nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *name, const char *text) {
    char path[256] = "";
    text_append(path, sizeof path, "%s/%s", root, name);
    for (char *slash = strchr(path, '/'); slash != NULL; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        (void)mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

static void assert_memory(uint64_t total, uint64_t free) {
    memory_status status = quota_memory(root, machine);
    assert_int_equal(status.total, total);
    assert_int_equal(status.free, free);
}

static void mount_version_2(const char *membership) {
    put("proc/self/cgroup", membership);
    put("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
                               "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
}

TEST(a_system_without_these_files_has_no_limits) {
    assert_true(isinf(quota_cores(root)));
    assert_memory(machine.total, machine.free);
}

TEST(free_memory_is_what_the_kernel_calls_available) {
    put("proc/meminfo", "MemTotal:   1000 kB\nMemFree:   100 kB\nMemAvailable:   700 kB\n");
    assert_memory(1024000, 716800);
}

TEST(the_tightest_enclosing_group_sets_the_cores) {
    mount_version_2("0::/jobs/job/step\n");
    put("sys/fs/cgroup/jobs/job/step/cpu.max", "max 100000\n");
    assert_true(isinf(quota_cores(root)));
    put("sys/fs/cgroup/jobs/job/cpu.max", "400000 100000\n");
    put("sys/fs/cgroup/jobs/cpu.max", "125000 50000\n");
    put("sys/fs/cgroup/jobs/other/cpu.max", "100000 100000\n");
    put("sys/fs/cpu.max", "100000 100000\n");
    assert_close(quota_cores(root), 2.5, 0);
}

TEST(the_page_cache_of_a_group_is_free_but_its_shared_memory_is_not) {
    mount_version_2("0::/\n");
    put("sys/fs/cgroup/memory.max", "10000\n");
    put("sys/fs/cgroup/memory.high", "max\n");
    put("sys/fs/cgroup/memory.current", "9000\n");
    put("sys/fs/cgroup/memory.stat",
        "anon 2000\nfile 7000\nshmem 1000\ninactive_file 4000\nactive_file 2000\n");
    assert_memory(10000, 7000);
}

TEST(a_parent_that_others_have_filled_leaves_less_than_the_own_limit) {
    mount_version_2("0::/pod/main\n");
    put("sys/fs/cgroup/pod/main/memory.high", "5000\n");
    put("sys/fs/cgroup/pod/main/memory.current", "1000\n");
    put("sys/fs/cgroup/pod/memory.max", "8000\n");
    put("sys/fs/cgroup/pod/memory.current", "7500\n");
    assert_memory(5000, 500);
    put("sys/fs/cgroup/pod/memory.current", "8100\n");
    assert_memory(5000, 0);
}

TEST(version_1_is_found_in_a_container_beside_an_empty_version_2) {
    put("proc/self/cgroup", "0::/\n5:cpuset:/wrong\n4:cpuacct,cpu:/docker/id/inner\n"
                            "3:memory:/docker/id\n1:name=systemd:/docker/id\n");
    put("proc/self/mountinfo", "1 0 0:1 / /cg/unified rw - cgroup2 cgroup2 rw\n"
                               "2 0 0:2 /docker/id /cg/set ro - cgroup cgroup rw,cpuset\n"
                               "3 0 0:3 /docker/id /cg/cpu ro - cgroup cgroup rw,cpuacct,cpu\n"
                               "4 0 0:4 /docker/id /cg/memory ro - cgroup cgroup rw,memory\n");
    put("cg/cpu/cpu.cfs_quota_us", "-1\n");
    put("cg/cpu/cpu.cfs_period_us", "100000\n");
    put("cg/cpu/inner/cpu.cfs_quota_us", "50000\n");
    put("cg/cpu/inner/cpu.cfs_period_us", "100000\n");
    assert_close(quota_cores(root), 0.5, 0);

    put("cg/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put("cg/memory/memory.usage_in_bytes", "3000\n");
    put("cg/memory/memory.stat", "active_file 1\nhierarchical_memory_limit 6000\n"
                                 "total_inactive_file 500\ntotal_active_file 300\n");
    assert_memory(6000, 3800);
}

TEST(files_that_make_no_sense_set_no_limits) {
    mount_version_2("junk\n:\n0::/a\n");
    put("sys/fs/cgroup/a/cpu.max", "100000 0\n");
    put("sys/fs/cgroup/cpu.max", "100000");
    put("sys/fs/cgroup/a/memory.max", "");
    put("proc/meminfo", "MemTotal:\nMemAvailable: plenty\n");
    assert_true(isinf(quota_cores(root)));
    assert_memory(machine.total, machine.free);
}

TEST(the_address_space_that_is_left_limits_memory) {
    const uint64_t huge = UINT64_C(1) << 50; /* more than even a sanitizer maps */
    struct rlimit before;
    struct rlimit seen;
    assert_int_equal(getrlimit(RLIMIT_AS, &before), 0);
    if (setrlimit(RLIMIT_AS, &(struct rlimit){huge, before.rlim_max}) != 0 ||
        getrlimit(RLIMIT_AS, &seen) != 0 || seen.rlim_cur != huge) {
        skip(); /* an emulator ignores it */
    }
    put("proc/self/status", "VmPeak:\t 9 kB\nVmSize:\t 1099511627773 kB\n");
    memory_status status = quota_memory(root, machine);
    assert_int_equal(setrlimit(RLIMIT_AS, &before), 0);
    assert_int_equal(status.free, 3072);
}

TEST(the_affinity_mask_limits_cores) {
#ifdef __linux__
    cpu_set_t before;
    cpu_set_t one;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    assert_in_range(system_core_count(), 1, CPU_COUNT(&before));
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(system_core_count(), 1);
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
#else
    skip();
#endif
}

#define IN_FAKE_ROOT(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FAKE_ROOT(a_system_without_these_files_has_no_limits),
        IN_FAKE_ROOT(free_memory_is_what_the_kernel_calls_available),
        IN_FAKE_ROOT(the_tightest_enclosing_group_sets_the_cores),
        IN_FAKE_ROOT(the_page_cache_of_a_group_is_free_but_its_shared_memory_is_not),
        IN_FAKE_ROOT(a_parent_that_others_have_filled_leaves_less_than_the_own_limit),
        IN_FAKE_ROOT(version_1_is_found_in_a_container_beside_an_empty_version_2),
        IN_FAKE_ROOT(files_that_make_no_sense_set_no_limits),
        IN_FAKE_ROOT(the_address_space_that_is_left_limits_memory),
        cmocka_unit_test(the_affinity_mask_limits_cores),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
