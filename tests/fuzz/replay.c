/* Stands in for libFuzzer under any compiler: runs a target once on each file of some folders. */
#include "fuzz.h"

#include <ftw.h>

static unsigned replayed;

static int replay(const char *path, const struct stat *info, int type)
{
    if (type != FTW_F)
        return 0;
    size_t size = (size_t)info->st_size;
    uint8_t *data = malloc(larger(size, 1));
    FILE *file = fopen(path, "rb");
    REQUIRE(data && file && fread(data, 1, size, file) == size);
    fclose(file);
    fprintf(stderr, "replaying %s\n", path);
    LLVMFuzzerTestOneInput(data, size);
    free(data);
    replayed++;
    return 0;
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        REQUIRE(ftw(argv[i], replay, 4) == 0);
    REQUIRE(replayed > 0);
    printf("%u passed, 0 failed, 0 skipped\n", replayed);
}
