/* An error is a code and a sentence. Both belong to the calling thread, and last until its next error. */
#pragma once

/* Records an error, and returns -code. A function that returns a pointer calls this and returns NULL. */
int rl_fail(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));
int rl_fail_memory(const char *what);

int rl_error_code(void);
const char *rl_error_text(void);
