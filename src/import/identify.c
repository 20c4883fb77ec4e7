#include "import/identify.h"

#include "base/text.h"
#include "import/limits.h"
#include "import/lines.h"
#include "import/paths.h"

#include <string.h>
#include <strings.h>

static bool matches_at(const kiln_blob *bytes, size_t offset, const char *start) {
    size_t length = strlen(start);
    return bytes->size - offset >= length &&
           strncasecmp((const char *)bytes->data + offset, start, length) == 0;
}

/* The offset of the first byte that is neither white space nor in a comment line. */
static size_t skip_preamble(const kiln_blob *bytes) {
    const char *text = bytes->data;
    size_t at = kiln_bom_length(text, bytes->size);
    for (bool in_comment = false; at < bytes->size && at < KILN_MAX_TEXT_BYTES; at++) {
        if (text[at] == '\n' || text[at] == '\r')
            in_comment = false;
        else if (text[at] == '#' || text[at] == ';')
            in_comment = true;
        else if (matches_at(bytes, at, KILN_NO_BREAK_SPACE))
            at++;
        else if (!in_comment && text[at] != ' ' && text[at] != '\t')
            break;
    }
    return at;
}

static bool is_text(const kiln_blob *bytes) {
    const unsigned char *data = bytes->data;
    for (size_t i = 0; i < bytes->size && i < 512; i++)
        if (data[i] < '\t' || (data[i] > '\r' && data[i] < ' '))
            return false;
    return true;
}

/* What people end up with when a download or an export goes wrong. */
static const struct {
    const char *start;
    bool is_text;
    const char *explanation;
} impostors[] = {
    {"version https://git-lfs", true,
     "is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"},
    {"<", true, "is a saved web page (HTML or XML), not the file itself; download the raw file"},
    {"{\"payload\"", true, "is a saved web page, not the file itself; download the raw file"},
    {"property:", true,
     "is an nvinfer configuration in YAML, which is not read; give its .txt form"},
    {"\x89HDF", false, "is an HDF5 file, which is not supported; save it as a .caffemodel"},
    {"PK\x03\x04", false, "is a ZIP archive or a PyTorch checkpoint; unpack it, or export to ONNX"},
    {"\x1f\x8b", false, "is compressed with gzip; unpack it first"},
    {"\xff\xfe", false, "is UTF-16 text; save it as UTF-8"},
    {"\xfe\xff", false, "is UTF-16 text; save it as UTF-8"},
};

kiln_status kiln_refuse_impostor(const kiln_source_file *file) {
    if (file->bytes->size == 0)
        return kiln_fail(KILN_BAD_INPUT, "%s: the file is empty", file->name);
    bool text = is_text(file->bytes);
    size_t text_start = text ? skip_preamble(file->bytes) : 0;
    for (size_t i = 0; i < KILN_COUNT_OF(impostors); i++)
        if (impostors[i].is_text ? text && matches_at(file->bytes, text_start, impostors[i].start)
                                 : matches_at(file->bytes, 0, impostors[i].start))
            return kiln_fail(KILN_BAD_INPUT, "%s: %s", file->name, impostors[i].explanation);
    return NULL;
}

static kiln_status identify_binary(const kiln_source_file *model, const kiln_source_file *weights,
                                   kiln_format *out_format) {
    if (weights->bytes && is_text(weights->bytes))
        return kiln_fail(KILN_BAD_INPUT,
                         "%s: is not a model definition; the arguments look swapped: give the "
                         "model (%s) first, then its weights",
                         model->name, weights->name);
    /* An ONNX file starts with its first field, the format's version. */
    if (!kiln_has_extension(model->name, "onnx") && !matches_at(model->bytes, 0, "\x08")) {
        const char *cause = "is not a Darknet .cfg, a Caffe .prototxt or an ONNX model";
        if (kiln_has_extension(model->name, "weights caffemodel"))
            cause = "holds only weights; give the .cfg or .prototxt before it";
        if (kiln_has_extension(model->name, "cfg prototxt"))
            cause = "holds control characters, so it is damaged or binary; it must be text";
        return kiln_fail(KILN_BAD_INPUT, "%s: %s", model->name, cause);
    }
    if (weights->bytes)
        return kiln_fail(KILN_BAD_INPUT, "%s: an ONNX model holds its own weights, so %s is extra",
                         model->name, weights->name);
    *out_format = KILN_FORMAT_ONNX;
    return NULL;
}

static kiln_status check_weights(const kiln_source_file *weights, kiln_format format) {
    bool is_darknet = format == KILN_FORMAT_DARKNET;
    const char *wanted =
        is_darknet ? "Darknet model needs a .weights" : "Caffe model needs a .caffemodel";
    if (is_text(weights->bytes))
        return kiln_fail(KILN_BAD_INPUT, "%s: is text, but a %s file", weights->name, wanted);
    /* No protobuf starts with a zero, which is the major version of Darknet's files. */
    bool looks_darknet = *(const char *)weights->bytes->data == 0;
    bool is_foreign = is_darknet ? !looks_darknet && kiln_has_extension(weights->name, "caffemodel")
                                 : looks_darknet && kiln_has_extension(weights->name, "weights");
    if (is_foreign)
        return kiln_fail(KILN_BAD_INPUT, "%s: holds %s weights, but a %s file", weights->name,
                         is_darknet ? "Caffe" : "Darknet", wanted);
    return NULL;
}

kiln_status kiln_identify_format(const kiln_source_file *model, const kiln_source_file *weights,
                                 kiln_format *out_format) {
    KILN_TRY(kiln_refuse_impostor(model));
    if (weights->bytes)
        KILN_TRY(kiln_refuse_impostor(weights));
    if (!is_text(model->bytes))
        return identify_binary(model, weights, out_format);
    if (model->bytes->size > KILN_MAX_TEXT_BYTES)
        return kiln_fail(KILN_UNSUPPORTED, "%s: is past the limit of %d MB for a text model",
                         model->name, KILN_MAX_TEXT_BYTES >> 20);
    size_t start = skip_preamble(model->bytes);
    bool starts_caffe = matches_at(model->bytes, start, "name") ||
                        matches_at(model->bytes, start, "layer") ||
                        matches_at(model->bytes, start, "input");
    bool is_darknet = matches_at(model->bytes, start, "[") ||
                      (kiln_has_extension(model->name, "cfg") && !starts_caffe);
    *out_format = is_darknet ? KILN_FORMAT_DARKNET : KILN_FORMAT_CAFFE;
    return weights->bytes ? check_weights(weights, *out_format) : NULL;
}
