#include "script.h"

#include "base/map.h"
#include "base/size.h"
#include "base/trace.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t\f\v"

enum {
    LONGEST_LINE = 4096,
    MOST_FIELDS = 4,
};

struct reader {
    FILE *file;
    struct script *script;
    struct script_error *error; /* its line is the current one */
    size_t capacity;
    uint64_t live_bytes;
    struct map live;    /* ID -> the step that allocated it, + 1 */
    struct map streams; /* the trace's number -> ours */
};

static PRINTF_LIKE(2) bool reject(struct reader *reader, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reader->error->reason, sizeof reader->error->reason, format, arguments);
    va_end(arguments);
    for (char *c = reader->error->reason; *c; c++)
        if (*c < ' ' || *c > '~')
            *c = '?'; /* it may quote anything, and goes to a terminal */
    return false;
}

/* Reads up to LF, CRLF or CR. A comment may be of any length, and is cut short. */
static bool read_line(struct reader *reader, char *line)
{
    size_t length = 0;
    int c = 0;
    while ((c = getc(reader->file)) != EOF && c != '\n' && c != '\r') {
        if (c == '\0')
            return reject(reader,
                          "it holds a zero byte; a trace is ASCII or UTF-8 text, not UTF-16");
        if (length < LONGEST_LINE)
            line[length++] = (char)c;
        else if (!memchr(line, '#', length))
            return reject(reader, "it is longer than %d bytes", LONGEST_LINE);
    }
    line[length] = '\0';
    int after = c == '\r' ? getc(reader->file) : '\n';
    if (after != '\n' && after != EOF)
        ungetc(after, reader->file);
    return !ferror(reader->file) || reject(reader, "it cannot be read: %s", strerror(errno));
}

static bool read_number(struct reader *reader, const char *name, const char *field, uint64_t *out)
{
    return number_parse(field, out) ||
           reject(reader,
                  "%s is '%.32s'; it must be a whole number from 0 to 2^64 - 1, in plain "
                  "digits",
                  name, field);
}

static bool read_stream(struct reader *reader, const char *field, struct step *step)
{
    uint64_t number = 0;
    if (field && !read_number(reader, "STREAM", field, &number))
        return false;
    if (number && !map_get(&reader->streams, number) &&
        !map_put(&reader->streams, number, reader->script->stream_count++))
        return reject(reader, "out of memory");
    step->stream = (uint32_t)map_get(&reader->streams, number);
    return true;
}

static bool read_allocation(struct reader *reader, uint64_t id, char **fields, struct step *step)
{
    struct script *script = reader->script;
    if (!read_number(reader, "BYTES", fields[2], &step->bytes) ||
        !read_stream(reader, fields[3], step))
        return false;
    uint64_t earlier = map_get(&reader->live, id);
    if (earlier)
        return reject(reader, "block %.32s is still live from line %u", fields[1],
                      script->steps[earlier - 1].line);
    if (__builtin_add_overflow(reader->live_bytes, step->bytes, &reader->live_bytes))
        return reject(reader, "the live blocks add up to more than 2^64 bytes");
    script->peak_live = larger(script->peak_live, reader->live_bytes);
    step->block = script->block_count++;
    return map_put(&reader->live, id, script->step_count + 1) || reject(reader, "out of memory");
}

static bool read_free_or_use(struct reader *reader, uint64_t id, char **fields, struct step *step)
{
    uint64_t found = map_get(&reader->live, id);
    if (!found)
        return reject(reader, "block %.32s is not live: it was never allocated, or freed already",
                      fields[1]);
    const struct step *allocation = &reader->script->steps[found - 1];
    step->block = allocation->block;
    step->bytes = allocation->bytes;
    step->stream = allocation->stream;
    if (step->kind == STEP_USE)
        return read_stream(reader, fields[2], step);
    map_remove(&reader->live, id);
    reader->live_bytes -= step->bytes;
    return true;
}

static bool append(struct reader *reader, struct step step)
{
    struct script *script = reader->script;
    if (script->step_count == reader->capacity) {
        reader->capacity = 2 * reader->capacity + 1024;
        struct step *steps = realloc(script->steps, reader->capacity * sizeof step);
        if (!steps)
            return reject(reader, "out of memory");
        script->steps = steps;
    }
    script->steps[script->step_count++] = step;
    return true;
}

static bool read_request(struct reader *reader, char **fields, int count)
{
    static const struct form {
        const char *text;
        int least;
        int most;
    } forms[] = {{"a ID BYTES [STREAM]", 3, 4}, {"f ID", 2, 2}, {"u ID STREAM", 3, 3}};

    for (const struct form *form = forms; form < forms + COUNT_OF(forms); form++) {
        if (fields[0][0] != form->text[0] || fields[0][1])
            continue;
        if (count < form->least || count > form->most)
            return reject(reader, "it must read '%s'", form->text);
        struct step step = {.kind = (enum step_kind)form->text[0], .line = reader->error->line};
        uint64_t id = 0;
        return read_number(reader, "ID", fields[1], &id) &&
               (step.kind == STEP_ALLOCATE ? read_allocation : read_free_or_use)(reader, id, fields,
                                                                                 &step) &&
               append(reader, step);
    }
    return reject(reader, "'%.32s' is no request; a line starts with a, f or u, then a space",
                  fields[0]);
}

static bool read_fields(struct reader *reader, char *line)
{
    if (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        line += strlen(BYTE_ORDER_MARK);
    char *rest = NULL;
    uint64_t version = 0;
    if (strncmp(line, TRACE_HEADER, strlen(TRACE_HEADER)) == 0) {
        const char *word = strtok_r(line + strlen(TRACE_HEADER), BLANKS, &rest);
        if (word && number_parse(word, &version) && version > TRACE_VERSION)
            return reject(reader, "the trace has format %.20s, and this berth reads up to %d", word,
                          TRACE_VERSION);
    }
    line[strcspn(line, "#")] = '\0';

    char *fields[MOST_FIELDS + 1] = {NULL};
    int count = 0;
    while (count <= MOST_FIELDS && (fields[count] = strtok_r(count ? NULL : line, BLANKS, &rest)))
        count++;
    return count == 0 || read_request(reader, fields, count);
}

bool script_read(FILE *file, struct script *script, struct script_error *error)
{
    *script = (struct script){.stream_count = 1};
    *error = (struct script_error){0};
    struct reader reader = {.file = file, .script = script, .error = error};
    char line[LONGEST_LINE + 1] = "";
    bool good = true;
    while (good && !feof(file)) {
        good = ++error->line < UINT32_MAX || reject(&reader, "the trace has too many lines");
        good = good && read_line(&reader, line) && read_fields(&reader, line);
    }
    map_clear(&reader.live);
    map_clear(&reader.streams);
    if (!good)
        script_destroy(script);
    return good;
}

void script_destroy(struct script *script)
{
    free(script->steps);
    script->steps = NULL;
}
