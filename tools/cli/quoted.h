/* JSON's strings, which a trace has too. */
#ifndef CLI_QUOTED_H
#define CLI_QUOTED_H

/* Decodes in place the string whose opening quote is at `text`, and sets `rest` to what follows its
 * closing one. Returns NULL, or else why it is no string of UTF-8 without NUL. */
const char *unquote(char *text, char **rest);

#endif
