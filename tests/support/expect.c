#include "support/expect.h"

#include <string.h>

void kiln_expect_status(kiln_status status, kiln_code code, const char *words, const char *file,
                        int line) {
    bool is_met = kiln_status_code(status) == code && strstr(kiln_status_message(status), words);
    if (!is_met)
        print_error("expected code %d with \"%s\", got code %d: %s\n", code, words,
                    kiln_status_code(status), kiln_status_message(status));
    kiln_status_free(status);
    if (!is_met)
        _fail(file, line);
}
