#include "run.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FOLDER_VARIABLE "BERTH_TEST_RUN_FOLDER"

const char *run_folder(void)
{
    return getenv(FOLDER_VARIABLE);
}

void enter_run(const char *test, const char *flags)
{
    if (run_folder())
        return;
    char command[PATH_MAX];
    char self[PATH_MAX] = "";
    char text[256];
    Dl_info berth;
    assert_true(dladdr(berth_version(), &berth));
    assert_true(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    snprintf(command, sizeof command, "%.*s/../tools/cli/berth",
             (int)(strrchr(berth.dli_fname, '/') - berth.dli_fname), berth.dli_fname);
    snprintf(text, sizeof text, "%s", flags);
    setenv(FOLDER_VARIABLE, scratch_path("groups"), 1);
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0", 1);

    const char *words[32] = {command, "run", "--group-dir", run_folder()};
    size_t count = 4;
    for (const char *word = strtok(text, " "); word; word = strtok(NULL, " "))
        words[count++] = word;
    words[count++] = self;
    words[count] = test;
    execv(command, (char **)words);
    fail_msg("cannot run %s", command);
}

uint64_t free_memory(void)
{
    size_t unused = 0;
    size_t total = 0;
    CU(cuda.MemGetInfo(&unused, &total));
    return unused;
}

void expect_within(uint64_t quota)
{
    assert_in_range(simulated ? inspect(0).peak : nvml_used(0), 0, quota);
}

CUmemoryPool new_pool_that_keeps_all(void)
{
    CUmemoryPool pool = NULL;
    CUmemPoolProps properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE}};
    CU(cuda.MemPoolCreate(&pool, &properties));
    CU(cuda.MemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                                &(cuuint64_t){UINT64_MAX}));
    return pool;
}

CUresult give_pooled(uint64_t address)
{
    CU(cuda.MemFreeAsync(address, NULL));
    return cuda.StreamSynchronize(NULL);
}

/* Through the C library's dlsym(), which is among the driver's dependencies. */
void *find_unhooked(const char *symbol)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    __typeof__(dlsym) *look_up = __extension__(__typeof__(dlsym) *) dlsym(driver, "dlsym");
    void *entry = look_up(driver, symbol);
    assert_non_null(entry);
    return entry;
}
