// The step of reading samples that needs the GIL: making an object of each value that is no number.
#include "samples.h"

// File names that are not valid UTF-8 were stored with lone surrogates.
static PyObject *make_text(const char *bytes, int64_t size) {
    return PyUnicode_DecodeUTF8(bytes, (Py_ssize_t)size, "surrogatepass");
}

static int hex_digit(char digit) {
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    char lower = (char)(digit | 0x20);
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

// Undoes percent-encoding in place, and returns the new size.
static int64_t unescape(char *bytes, int64_t size) {
    int64_t written = 0;
    for (int64_t read = 0; read < size; read++) {
        bool may_be_escape = bytes[read] == '%' && read + 2 < size;
        int high = may_be_escape ? hex_digit(bytes[read + 1]) : -1;
        int low = may_be_escape ? hex_digit(bytes[read + 2]) : -1;
        if (high >= 0 && low >= 0) {
            bytes[written++] = (char)(high * 16 + low);
            read += 2;
        } else {
            bytes[written++] = bytes[read];
        }
    }
    return written;
}

// A JSON string and a NUL. One with more than printable ASCII between its quotes goes to `make`.
static PyObject *make_json_text(const char *bytes, int64_t size, PyObject *make) {
    bool is_simple = size >= 3 && bytes[0] == '"' && bytes[size - 2] == '"' && !bytes[size - 1];
    for (int64_t at = 1; is_simple && at < size - 2; at++)
        is_simple = bytes[at] >= ' ' && bytes[at] <= '~' && bytes[at] != '"' && bytes[at] != '\\';
    if (is_simple)
        return make_text(bytes + 1, size - 3);
    return PyObject_CallFunction(make, "y#", bytes, (Py_ssize_t)size);
}

// With no bytes, the object is left to be read into.
static PyObject *make_bytes(const char *bytes, Value *value) {
    PyObject *object = PyBytes_FromStringAndSize(bytes, (Py_ssize_t)value->size);
    if (object && !bytes)
        value->unread = PyBytes_AsString(object);
    return object;
}

// The note holds the height and width, and `make` is `numpy.ndarray`.
static PyObject *make_pixels(const char *bytes, Value *value, PyObject *make) {
    int height = (int)(value->note >> 16 & 0xFFFF), width = (int)(value->note & 0xFFFF);
    PyObject *memory = PyByteArray_FromStringAndSize(bytes, (Py_ssize_t)value->size);
    if (!memory)
        return NULL;
    value->unread = bytes ? NULL : PyByteArray_AsString(memory);
    return PyObject_CallFunction(make, "(iii)sN", height, width, 3, "u1", memory);
}

static PyObject *make_object(const Wanted *wanted, Value *value, const Arena *arena) {
    char *bytes = is_read_late(wanted->encoding, value) ? NULL : arena->bytes + value->arena_at;
    switch (wanted->encoding) {
    case TEXT:
        return make_text(bytes, value->size);
    case ESCAPED_TEXT:
        return make_text(bytes, value->note ? value->size : unescape(bytes, value->size));
    case JSON_TEXT:
        return make_json_text(bytes, value->size, wanted->make);
    case JPEG_OR_PIXELS:
        return value->note ? make_pixels(bytes, value, wanted->make) : make_bytes(bytes, value);
    default:
        return make_bytes(bytes, value);
    }
}

static bool keep_until_read(Request *request, PyObject *object) {
    if (!request->unread_objects)
        request->unread_objects = PyList_New(0);
    return request->unread_objects && !PyList_Append(request->unread_objects, object);
}

bool deliver(Request *request) {
    Value *value = request->values;
    for (Py_ssize_t n = 0; n < request->sample_count; n++)
        for (Py_ssize_t w = 0; w < request->wanted_count; w++, value++) {
            const Wanted *wanted = &request->wanted[w];
            if (is_dense(wanted->encoding))
                continue;
            PyObject *object = make_object(wanted, value, &request->arena);
            if (!object ||
                PyList_SetItem(wanted->column, (Py_ssize_t)request->samples[n].slot, object) ||
                (value->unread && !keep_until_read(request, object)))
                return false;
        }
    return true;
}
