// Parsing DALI's tar index: a line of `extension offset size name` entries for each sample.
#include "bulk.h"

#define MOST_DIGITS 18

typedef struct {
    const char *start;
    size_t size;
} Word;

typedef struct {
    Word word;
    Py_ssize_t value; // The one that members with this extension hold.
} Extension;

typedef struct {
    const char *at, *end;
    const Extension *extensions;
    Py_ssize_t extension_count, value_count, sample_count;
    int64_t *table; // An offset and a size for each value and then for the stem, by sample.
} Parser;

bool take_decimal(const char **at, const char *end, int64_t *value) {
    const char *start = *at;
    for (*value = 0; *at < end && **at >= '0' && **at <= '9'; ++*at) {
        if (*at - start == MOST_DIGITS)
            return false;
        *value = *value * 10 + (**at - '0');
    }
    return *at > start;
}

// Up to the next space or the end of the line.
static Word take_word(const char **at, const char *end) {
    const char *start = *at, *space = memchr(start, ' ', (size_t)(end - start));
    *at = space ? space : end;
    return (Word){start, (size_t)(*at - start)};
}

static bool take_space(const char **at, const char *end) {
    return *at < end && *(*at)++ == ' ';
}

static int64_t *cell(const Parser *parser, Py_ssize_t value, int part, Py_ssize_t sample) {
    return parser->table + (2 * value + part) * parser->sample_count + sample;
}

// False if the sample has the value already.
static bool note_member(const Parser *parser, Py_ssize_t sample, Word extension, int64_t offset,
                        int64_t size) {
    for (Py_ssize_t n = 0; n < parser->extension_count; n++) {
        Extension known = parser->extensions[n];
        if (known.word.size != extension.size ||
            memcmp(known.word.start, extension.start, extension.size))
            continue;
        if (*cell(parser, known.value, 0, sample))
            return false;
        *cell(parser, known.value, 0, sample) = offset;
        *cell(parser, known.value, 1, sample) = size;
    }
    return true;
}

static bool parse_line(Parser *parser, Py_ssize_t sample) {
    const char *at = parser->at, *end = memchr(at, '\n', (size_t)(parser->end - at));
    if (!end)
        return false;
    for (bool is_first = true; is_first || take_space(&at, end); is_first = false) {
        int64_t offset, size;
        Word extension = take_word(&at, end);
        if (!take_space(&at, end) || !take_decimal(&at, end, &offset) || !take_space(&at, end) ||
            !take_decimal(&at, end, &size) || !take_space(&at, end) || !offset)
            return false;
        Word name = take_word(&at, end);
        if (name.size <= extension.size || !note_member(parser, sample, extension, offset, size))
            return false;
        if (is_first) {
            *cell(parser, parser->value_count, 0, sample) = offset;
            *cell(parser, parser->value_count, 1, sample) =
                (int64_t)(name.size - extension.size - 1);
        }
    }
    parser->at = end + 1;
    return true;
}

static bool parse_lines(Parser *parser) {
    for (Py_ssize_t sample = 0; sample < parser->sample_count; sample++)
        if (!parse_line(parser, sample))
            return false;
    return parser->at == parser->end;
}

static bool list_extensions(PyObject *pairs, Py_ssize_t value_count, Extension *extensions) {
    for (Py_ssize_t n = 0; n < PyTuple_Size(pairs); n++) {
        Py_ssize_t size;
        Extension *each = &extensions[n];
        if (!PyArg_ParseTuple(PyTuple_GetItem(pairs, n), "y#n", &each->word.start, &size,
                              &each->value))
            return false;
        each->word.size = (size_t)size;
        if (each->value < 0 || each->value >= value_count) {
            PyErr_SetString(PyExc_ValueError, "an extension names a value that the table lacks");
            return false;
        }
    }
    return true;
}

static Py_ssize_t count_lines(const char *at, const char *end) {
    Py_ssize_t count = 0;
    for (; (at = memchr(at, '\n', (size_t)(end - at))); at++)
        count++;
    return count;
}

static PyObject *parse_into_table(Parser *parser) {
    parser->sample_count = count_lines(parser->at, parser->end);
    Py_ssize_t size, row_size = 2 * (parser->value_count + 1) * (Py_ssize_t)sizeof(int64_t);
    if (__builtin_mul_overflow(row_size, parser->sample_count, &size))
        return PyErr_NoMemory();
    PyObject *table = PyByteArray_FromStringAndSize(NULL, size);
    if (!table)
        return NULL;
    parser->table = memset(PyByteArray_AsString(table), 0, (size_t)size);
    PyThreadState *thread = PyEval_SaveThread();
    bool is_parsed = parse_lines(parser);
    PyEval_RestoreThread(thread);
    if (is_parsed)
        return table;
    Py_DECREF(table);
    return Py_NewRef(Py_None);
}

PyObject *py_parse_tar_index(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *lines;
    Py_ssize_t size;
    PyObject *pairs, *result = NULL;
    int values;
    if (!PyArg_ParseTuple(arguments, "y#O!i", &lines, &size, &PyTuple_Type, &pairs, &values))
        return NULL;
    if (values < 0)
        return PyErr_Format(PyExc_ValueError, "there cannot be %d values", values);
    Extension *extensions = calloc((size_t)PyTuple_Size(pairs) + 1, sizeof(Extension));
    if (!extensions)
        return PyErr_NoMemory();
    Parser parser = {lines, lines + size, extensions, PyTuple_Size(pairs), values, 0, NULL};
    if (list_extensions(pairs, values, extensions))
        result = parse_into_table(&parser);
    free(extensions);
    return result;
}
