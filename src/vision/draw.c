#include "vision/draw.h"

#include "base/embedded.h"
#include "base/shape.h"
#include "base/utf8.h"

#include <math.h>
#include <stb/stb_truetype.h>
#include <stdlib.h>

extern const kiln_embedded_file kiln_fonts[];

enum {
    MAX_LABEL_CHARACTERS = 40,
    MAX_TAGS = 500, /* more would cover the whole picture */
    MAX_TAG_LINES = 4,
};

typedef struct color {
    uint8_t channels[3];
} color;

/* Hues a golden angle apart, all light enough for black text. */
static color class_color(int class_id) {
    float hue = fmodf((float)class_id * 0.618034f + 0.3f, 1);
    color result;
    for (int c = 0; c < 3; c++) {
        float distance = fabsf(fmodf(6 * hue + (float)(6 - 2 * c), 6) - 3);
        result.channels[c] = (uint8_t)(100 + 155 * fminf(fmaxf(distance - 1, 0), 1));
    }
    return result;
}

/* With a `coverage` for each of the area's pixels, or NULL for all of it. */
static void paint(kiln_image *image, kiln_rectangle area, color ink, const uint8_t *coverage) {
    for (int64_t y = kiln_max(area.y, 0); y < kiln_min(area.y + area.height, image->height); y++)
        for (int64_t x = kiln_max(area.x, 0); x < kiln_min(area.x + area.width, image->width);
             x++) {
            int amount = coverage ? coverage[(y - area.y) * area.width + x - area.x] : 255;
            uint8_t *pixel = image->pixels + 3 * (y * image->width + x);
            for (int c = 0; c < 3; c++)
                pixel[c] = (uint8_t)((ink.channels[c] * amount + pixel[c] * (255 - amount)) / 255);
        }
}

static kiln_rectangle area_of(const kiln_box *box) {
    return (kiln_rectangle){(int)lrintf(box->x), (int)lrintf(box->y), (int)lrintf(box->width),
                            (int)lrintf(box->height)};
}

static void outline(kiln_image *image, kiln_rectangle area, int line, color ink) {
    paint(image, (kiln_rectangle){area.x, area.y, area.width, line}, ink, NULL);
    paint(image, (kiln_rectangle){area.x, area.y + area.height - line, area.width, line}, ink,
          NULL);
    paint(image, (kiln_rectangle){area.x, area.y, line, area.height}, ink, NULL);
    paint(image, (kiln_rectangle){area.x + area.width - line, area.y, line, area.height}, ink,
          NULL);
}

/* The font has one width for all characters. */
typedef struct lettering {
    stbtt_fontinfo font;
    float scale;
    int height, baseline, advance;
} lettering;

static void set_up_lettering(int height, lettering *letters) {
    int ascent, advance;
    stbtt_InitFont(&letters->font, (const unsigned char *)kiln_fonts[0].data, 0);
    stbtt_GetFontVMetrics(&letters->font, &ascent, NULL, NULL);
    stbtt_GetCodepointHMetrics(&letters->font, '0', &advance, NULL);
    letters->scale = stbtt_ScaleForPixelHeight(&letters->font, (float)height);
    letters->height = height;
    letters->baseline = (int)lrintf((float)ascent * letters->scale);
    letters->advance = (int)ceilf((float)advance * letters->scale);
}

typedef struct tag {
    uint32_t characters[MAX_LABEL_CHARACTERS + 8];
    int length, columns;
} tag;

/* False if the font lacks a character, or the script runs from right to left. */
static bool append_text(tag *text, const lettering *letters, const char *words, int limit) {
    while (*words && text->length < limit) {
        uint32_t character = kiln_utf8_next(&words);
        if (!stbtt_FindGlyphIndex(&letters->font, (int)character) ||
            (character >= 0x590 && character < 0x900))
            return false;
        text->characters[text->length++] = character;
        text->columns += kiln_utf8_width(character) != 0;
    }
    return true;
}

static tag make_tag(const lettering *letters, const kiln_box *box) {
    tag text = {0};
    char number[32];
    if (!append_text(&text, letters, box->label, MAX_LABEL_CHARACTERS)) {
        text = (tag){0};
        snprintf(number, sizeof number, "class %d", box->class_id);
        append_text(&text, letters, number, MAX_LABEL_CHARACTERS);
    }
    snprintf(number, sizeof number, " %d%%", (int)lrintf(100 * fminf(box->score, 9)));
    append_text(&text, letters, number, KILN_COUNT_OF(text.characters));
    return text;
}

static kiln_status draw_character(kiln_image *image, const lettering *letters, uint32_t character,
                                  int x, int y) {
    kiln_rectangle area = {0};
    uint8_t *coverage =
        stbtt_GetCodepointBitmap(&letters->font, letters->scale, letters->scale, (int)character,
                                 &area.width, &area.height, &area.x, &area.y);
    if (!coverage)
        return area.width && area.height ? kiln_no_memory() : NULL;
    area.x += x;
    area.y += y + letters->baseline;
    paint(image, area, (color){{0}}, coverage);
    stbtt_FreeBitmap(coverage, NULL);
    return NULL;
}

static bool intersect(kiln_rectangle a, kiln_rectangle b) {
    return a.x < b.x + b.width && b.x < a.x + a.width && a.y < b.y + b.height &&
           b.y < a.y + a.height;
}

/* Above the box, or a few lines further down if it would leave the picture or hide another. */
static kiln_rectangle place_tag(const kiln_image *image, const lettering *letters,
                                const kiln_box *box, const kiln_rectangle *placed,
                                int placed_count) {
    kiln_rectangle area = area_of(box);
    area.width = (make_tag(letters, box).columns + 1) * letters->advance;
    area.height = letters->height;
    area.x = (int)kiln_max(0, kiln_min(area.x, image->width - area.width));
    area.y -= area.y >= area.height ? area.height : 0;
    kiln_rectangle moved = area;
    for (int line = 0; line < MAX_TAG_LINES && moved.y + moved.height <= image->height; line++) {
        int other = 0;
        while (other < placed_count && !intersect(moved, placed[other]))
            other++;
        if (other == placed_count)
            return moved;
        moved.y = placed[other].y + placed[other].height;
    }
    return area;
}

static kiln_status draw_tag(kiln_image *image, const lettering *letters, const kiln_box *box,
                            kiln_rectangle area) {
    tag text = make_tag(letters, box);
    paint(image, area, class_color(box->class_id), NULL);
    for (int i = 0, x = area.x - letters->advance / 2; i < text.length; i++) {
        if (kiln_utf8_width(text.characters[i])) /* an accent goes on the letter before it */
            x += letters->advance;
        KILN_TRY(draw_character(image, letters, text.characters[i], x, area.y));
    }
    return NULL;
}

/* The strongest box has the first choice of place, and is drawn last. Tags go over all lines. */
kiln_status kiln_draw_boxes(kiln_image *image, kiln_boxes boxes) {
    int size = (int)sqrtf((float)image->width * (float)image->height);
    lettering letters;
    set_up_lettering((int)kiln_max(14, size / 36), &letters);
    for (int i = boxes.count - 1; i >= 0; i--)
        outline(image, area_of(&boxes.items[i]), (int)kiln_max(2, size / 250),
                class_color(boxes.items[i].class_id));
    kiln_rectangle places[MAX_TAGS];
    int tags = (int)kiln_min(boxes.count, MAX_TAGS);
    for (int i = 0; i < tags; i++)
        places[i] = place_tag(image, &letters, &boxes.items[i], places, i);
    for (int i = tags - 1; i >= 0; i--)
        KILN_TRY(draw_tag(image, &letters, &boxes.items[i], places[i]));
    return NULL;
}
