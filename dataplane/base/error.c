#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static _Thread_local int last_code;
static _Thread_local char last_text[512];

int rl_fail(int code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(last_text, sizeof(last_text), format, arguments);
    va_end(arguments);
    last_code = code;
    return -code;
}

int rl_fail_memory(const char *what)
{
    return rl_fail(ENOMEM, "out of memory for %s", what);
}

int rl_error_code(void)
{
    return last_code;
}

const char *rl_error_text(void)
{
    return last_text;
}
