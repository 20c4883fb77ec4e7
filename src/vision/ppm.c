#include "vision/ppm.h"

#include <string.h>

/* Reads the white space after it too. Gives 0 if there is none, or it is absurd. */
static int read_number(FILE *stream) {
    int c = fgetc(stream), value = 0;
    for (bool in_comment = false; c > 0; c = fgetc(stream)) {
        in_comment = c == '#' || (in_comment && c != '\n');
        if (!in_comment && !strchr(" \t\r\n", c))
            break;
    }
    for (; c >= '0' && c <= '9'; c = fgetc(stream))
        if ((value = 10 * value + (c - '0')) > 1 << 24)
            return 0;
    return value;
}

bool kiln_read_ppm_header(FILE *stream, kiln_ppm_header *out_header) {
    int kind = fgetc(stream) == 'P' ? fgetc(stream) : 0;
    if (kind != '5' && kind != '6')
        return false;
    out_header->channels = kind == '6' ? 3 : 1;
    out_header->width = read_number(stream);
    out_header->height = read_number(stream);
    return out_header->width && out_header->height && read_number(stream) == 255;
}
