#include "html.h"

#include "quoted.h"

#include <inttypes.h>
#include <string.h>

static uint32_t code_of(const char *character, size_t bytes)
{
    uint32_t code = (unsigned char)*character & (bytes == 1 ? 0x7fU : 0x7fU >> bytes);
    for (size_t i = 1; i < bytes; i++)
        code = code << 6 | ((unsigned char)character[i] & 0x3fU);
    return code;
}

/* The control characters, and those that break a line or set its direction. */
static bool is_invisible(uint32_t code)
{
    static const uint32_t ranges[][2] = {
        {0, 0x1f},        {0x7f, 0x9f},     {0x61c, 0x61c},   {0x200e, 0x200f},
        {0x2028, 0x202e}, {0x2066, 0x2069}, {0xfeff, 0xfeff},
    };
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        if (code >= ranges[i][0] && code <= ranges[i][1])
            return true;
    return false;
}

static void write_character(FILE *out, const char *character, size_t bytes)
{
    uint32_t code = code_of(character, bytes);
    if (code == '\n' || code == '\r' || code == '\t')
        fputs(code == '\n' ? "\\n" : code == '\r' ? "\\r" : "\\t", out);
    else if (is_invisible(code))
        fprintf(out, "\\u%04" PRIx32, code);
    else if (strchr("<>&\"'", *character))
        fprintf(out, "&#%" PRIu32 ";", code);
    else
        fwrite(character, 1, bytes, out);
}

void html_text(FILE *out, const char *text, size_t most)
{
    for (; *text && most > 0; most--) {
        size_t bytes = character_bytes(text);
        if (bytes)
            write_character(out, text, bytes);
        else
            fprintf(out, "\\x%02x", (unsigned char)*text);
        text += larger(bytes, 1);
    }
    fputs(*text ? "&hellip;" : "", out);
}

struct size_text count_format(uint64_t count)
{
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
    struct size_text result = {""};
    char *end = result.text;
    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0)
            *end++ = ',';
        *end++ = digits[i];
    }
    return result;
}

struct counted counted_format(uint64_t count, const char *thing)
{
    struct counted result;
    snprintf(result.text, sizeof result.text, "%s %s%s", COUNT_TEXT(count), thing,
             count == 1 ? "" : "s");
    return result;
}

struct size_text limit_format(uint64_t bytes)
{
    return bytes == UNLIMITED ? (struct size_text){"none"} : size_format(bytes);
}

double percent_of(uint64_t part, uint64_t whole)
{
    return whole ? 100 * (double)smaller(part, whole) / (double)whole : 0;
}
