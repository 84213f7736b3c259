#include "fuzz.h"

#include "base/status.h"

#define MARK "(no failure)"

void violated(const char *property, const char *file, int line)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\nThe last error: %s\n", file, line, property,
            berth_last_error());
    abort();
}

void mark_last_error(void)
{
    set_last_error(MARK);
}

berth_status check_last_error(berth_status status)
{
    bool is_new = strcmp(berth_last_error(), MARK) != 0;
    REQUIRE(is_new == (status != BERTH_OK) && *berth_last_error());
    return status;
}

char *as_text(const uint8_t *data, size_t size)
{
    char *text = calloc(size + 1, 1);
    REQUIRE(text);
    return memcpy(text, data, size);
}

FILE *as_file(const void *data, size_t size)
{
    FILE *file = fmemopen((void *)data, size, "r");
    REQUIRE(file);
    return file;
}

bool is_fit_to_print(const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        if (*c < ' ' || *c == 0x7f)
            return false;
    return *text;
}
