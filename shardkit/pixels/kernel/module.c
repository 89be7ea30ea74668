// The kernel as a Python module. `_kernel.pyi` describes its functions.
//
// This file only checks arguments and holds on to their memory. The work runs without the GIL.
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <string.h>

#include "render.h"
#include "vectors.h"

// The columns of a table of cuts, each a pair for y and x but the last.
enum { LOW = 0, HIGH = 2, START = 4, END = 6, SIZE = 8, FLIP = 10, TRANSPOSED = 12, CUT_COLUMNS };

#define C_ORDER (PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)

static bool has_avx2;

typedef struct {
    Image image;
    Target target;
    bool is_done;
} Job;

// The arrays whose memory a call uses. Bytes need no view, as the call holds its images in a tuple.
typedef struct {
    Py_buffer *each;
    Py_ssize_t count;
} Views;

static Py_buffer *add_view(Views *views, PyObject *array, int flags) {
    Py_buffer *view = &views->each[views->count];
    if (PyObject_GetBuffer(array, view, flags))
        return NULL;
    views->count++;
    return view;
}

static void release_views(Views *views) {
    while (views->count)
        PyBuffer_Release(&views->each[--views->count]);
}

static bool refuse(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return false;
}

static bool has_format(const Py_buffer *view, const char *format) {
    return !strcmp(view->format, format);
}

static bool is_aligned(const Py_buffer *view) {
    return !((uintptr_t)view->buf % (uintptr_t)view->itemsize);
}

static bool number_type(const Py_buffer *view, NumberType *type) {
    static const char *const FORMATS[] = {"B", "b", "H", "h", "e", "f"};
    for (*type = UINT8; *type <= FLOAT32; ++*type)
        if (has_format(view, FORMATS[*type]) && is_aligned(view))
            return true;
    return refuse("the array is unaligned, or of a type that the kernel does not take");
}

static bool is_side(Py_ssize_t length) {
    return 0 < length && length <= LONGEST_RENDERED_SIDE;
}

// An image that is neither bytes nor RGB triples in C order comes out empty, and so is declined.
static Image image_of(PyObject *object, Views *views) {
    char *bytes;
    Py_ssize_t size;
    if (PyBytes_Check(object) && !PyBytes_AsStringAndSize(object, &bytes, &size))
        return (Image){(const uint8_t *)bytes, (size_t)size, 0, 0};
    const Py_buffer *view = add_view(views, object, C_ORDER);
    PyErr_Clear();
    if (!view || !has_format(view, "B") || view->ndim != 3 || !is_side(view->shape[0]) ||
        !is_side(view->shape[1]) || view->shape[2] != 3)
        return (Image){0};
    return (Image){view->buf, (size_t)view->len, (int)view->shape[0], (int)view->shape[1]};
}

// The first result in an array whose last three axes hold one. All must be of the same type.
static bool first_target(const Py_buffer *view, int axes, Settings *settings, bool is_first,
                         Target *target) {
    NumberType type;
    if (!number_type(view, &type))
        return false;
    bool is_float = type == FLOAT16 || type == FLOAT32;
    if (is_first)
        settings->type = type;
    if (type != settings->type || !(is_float || (type == UINT8 && !settings->channels_first)))
        return refuse("targets are all float32 or all float16, or uint8 with channels last");
    if (view->ndim != axes)
        return refuse("a target has three axes, and a batch of them four");
    const Py_ssize_t *shape = view->shape + axes - 3;
    const Py_ssize_t *sides = settings->channels_first ? shape + 1 : shape;
    if (shape[settings->channels_first ? 0 : 2] != 3)
        return refuse("a target has three channels");
    bool fits = is_side(sides[0]) && is_side(sides[1]); // If not, no cut fits it.
    *target = fits ? (Target){view->buf, (int)sides[0], (int)sides[1]} : (Target){view->buf, 0, 0};
    return true;
}

static bool view_targets(PyObject *targets, Job *jobs, Py_ssize_t count, Views *views,
                         Settings *settings) {
    if (PyObject_Length(targets) != count)
        return refuse("there must be a target for each image");
    if (PyList_Check(targets)) {
        for (Py_ssize_t n = 0; n < count; n++) {
            PyObject *target = PyList_GetItem(targets, n);
            const Py_buffer *view =
                target ? add_view(views, target, C_ORDER | PyBUF_WRITABLE) : NULL;
            if (!view || !first_target(view, 3, settings, n == 0, &jobs[n].target))
                return false;
        }
        return true;
    }
    const Py_buffer *view = add_view(views, targets, C_ORDER | PyBUF_WRITABLE);
    if (!view || !first_target(view, 4, settings, true, &jobs[0].target))
        return false;
    Py_ssize_t step = count ? view->len / count : 0;
    for (Py_ssize_t n = 1; n < count; n++) {
        jobs[n].target = jobs[0].target;
        jobs[n].target.bytes += n * step;
    }
    return true;
}

// A number that is no coordinate becomes one that `render` declines.
static int coordinate(double value) {
    return 0 <= value && value <= LONGEST_RENDERED_SIDE ? (int)value : -1;
}

static Cut cut_of(const double *row) {
    return (Cut){
        .region = {coordinate(row[LOW]), coordinate(row[LOW + 1]), coordinate(row[HIGH]),
                   coordinate(row[HIGH + 1])},
        .box = {row[START], row[START + 1], row[END], row[END + 1]},
        .height = coordinate(row[SIZE]),
        .width = coordinate(row[SIZE + 1]),
        .flips_rows = row[FLIP] != 0,
        .flips_columns = row[FLIP + 1] != 0,
        .transposes = row[TRANSPOSED] != 0,
    };
}

static bool view_cuts(PyObject *cuts, Py_ssize_t count, Views *views, const double **table) {
    if (cuts == Py_None)
        return true;
    const Py_buffer *view = add_view(views, cuts, C_ORDER);
    if (!view)
        return false;
    *table = view->buf;
    bool fits = has_format(view, "d") && is_aligned(view) && view->ndim == 2 &&
                view->shape[0] == count && view->shape[1] == CUT_COLUMNS;
    return fits || refuse("cuts is a float64 array with a row of 13 for each image");
}

// If memory runs out, no job is done.
static void render_jobs(Job *jobs, Py_ssize_t count, const double *cuts, const Settings *settings) {
    Renderer *renderer = renderer_new(settings);
    for (Py_ssize_t n = 0; n < count; n++) {
        Cut cut = cuts ? cut_of(cuts + n * CUT_COLUMNS) : (Cut){.height = 0};
        jobs[n].is_done =
            renderer && render(renderer, jobs[n].image, cuts ? &cut : NULL, jobs[n].target);
    }
    if (renderer)
        renderer_free(renderer);
}

static bool append_number(PyObject *list, Py_ssize_t number) {
    PyObject *item = PyLong_FromSsize_t(number);
    bool is_added = item && !PyList_Append(list, item);
    Py_XDECREF(item);
    return is_added;
}

static PyObject *declined_rows(const Job *jobs, Py_ssize_t count) {
    PyObject *rows = PyList_New(0);
    for (Py_ssize_t n = 0; rows && n < count; n++)
        if (!jobs[n].is_done && !append_number(rows, n))
            Py_CLEAR(rows);
    return rows;
}

// `jobs` has room for each image, and `views` for each image, each target and the cuts.
static PyObject *render_images(PyObject *images, PyObject *cuts, PyObject *targets,
                               Settings *settings, Job *jobs, Views *views) {
    Py_ssize_t count = PyTuple_Size(images);
    for (Py_ssize_t n = 0; n < count; n++)
        jobs[n].image = image_of(PyTuple_GetItem(images, n), views);
    const double *table = NULL;
    if (!view_targets(targets, jobs, count, views, settings) ||
        !view_cuts(cuts, count, views, &table))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    render_jobs(jobs, count, table, settings);
    PyEval_RestoreThread(thread);
    return declined_rows(jobs, count);
}

static PyObject *py_render(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *images, *cuts, *targets, *result = NULL;
    Settings settings = {0};
    float *mean = settings.mean, *std = settings.std;
    int channels_first, may_reduce, use_vectors = true;
    if (!PyArg_ParseTuple(arguments, "O!OO(fff)(fff)pp|p", &PyList_Type, &images, &cuts, &targets,
                          mean, mean + 1, mean + 2, std, std + 1, std + 2, &channels_first,
                          &may_reduce, &use_vectors))
        return NULL;
    settings.channels_first = channels_first;
    settings.may_reduce = may_reduce;
    settings.use_avx2 = has_avx2 && use_vectors;

    images = PyList_AsTuple(images); // Another thread could change the list.
    if (!images)
        return NULL;
    size_t room = (size_t)PyTuple_Size(images) + 1;
    Job *jobs = PyMem_Malloc(room * sizeof(Job));
    Views views = {PyMem_Malloc(2 * room * sizeof(Py_buffer)), 0};
    if (jobs && views.each)
        result = render_images(images, cuts, targets, &settings, jobs, &views);
    else
        PyErr_NoMemory();
    release_views(&views);
    PyMem_Free(views.each);
    PyMem_Free(jobs);
    Py_DECREF(images);
    return result;
}

// A row of what `inspect` returns.
typedef struct {
    int64_t height, width, is_plain_jpeg;
} Facts;

static Facts facts_of(Image image) {
    Header header;
    if (image.height || !parse_header(image.bytes, image.size, &header))
        return (Facts){image.height, image.width, false};
    bool has_end = !memcmp(image.bytes + image.size - 2, "\xFF\xD9", 2);
    return (Facts){header.height, header.width, has_end && header.is_bare};
}

static PyObject *py_inspect(PyObject *Py_UNUSED(module), PyObject *images) {
    Py_ssize_t count = PyList_Size(images);
    if (count < 0)
        return NULL;
    PyObject *result = PyByteArray_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(Facts));
    for (Py_ssize_t n = 0; result && n < count; n++) {
        Py_buffer view;
        Views views = {&view, 0};
        Facts facts = facts_of(image_of(PyList_GetItem(images, n), &views));
        memcpy(PyByteArray_AsString(result) + n * (Py_ssize_t)sizeof facts, &facts, sizeof facts);
        release_views(&views);
    }
    return result;
}

// `values` and `out` have the axes (outer, channel, inner).
static bool normalize_views(const Py_buffer *values, const Py_buffer *mean, const Py_buffer *std,
                            const Py_buffer *out, bool use_avx2) {
    NumberType in_type, out_type, mean_type, std_type;
    if (!number_type(values, &in_type) || !number_type(out, &out_type) ||
        !number_type(mean, &mean_type) || !number_type(std, &std_type))
        return false;
    if (values->ndim != 3 || out->ndim != 3 ||
        memcmp(values->shape, out->shape, 3 * sizeof(Py_ssize_t)) ||
        (out_type != FLOAT16 && out_type != FLOAT32))
        return refuse("values and out have the same three axes, and out is float32 or float16");
    Py_ssize_t channels = values->shape[1];
    if (mean_type != FLOAT32 || std_type != FLOAT32 || mean->len != std->len ||
        mean->len != channels * mean->itemsize)
        return refuse("mean and std have a float32 for each channel");

    Array array = {values->buf, in_type, (size_t)values->shape[0], (size_t)channels,
                   (size_t)values->shape[2]};
    PyThreadState *thread = PyEval_SaveThread();
    normalize_array(array, mean->buf, std->buf, out->buf, out_type, use_avx2);
    PyEval_RestoreThread(thread);
    return true;
}

static PyObject *py_normalize(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *values, *mean, *std, *out;
    int use_vectors = true;
    if (!PyArg_ParseTuple(arguments, "OOOO|p", &values, &mean, &std, &out, &use_vectors))
        return NULL;
    Py_buffer each[4];
    Views views = {each, 0};
    bool is_done = add_view(&views, values, C_ORDER) && add_view(&views, mean, C_ORDER) &&
                   add_view(&views, std, C_ORDER) &&
                   add_view(&views, out, C_ORDER | PyBUF_WRITABLE) &&
                   normalize_views(&each[0], &each[1], &each[2], &each[3], has_avx2 && use_vectors);
    release_views(&views);
    return is_done ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef FUNCTIONS[] = {
    {"render", py_render, METH_VARARGS, NULL},
    {"inspect", py_inspect, METH_O, NULL},
    {"normalize", py_normalize, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "shardkit.pixels._kernel",
                             .m_methods = FUNCTIONS};

PyMODINIT_FUNC PyInit__kernel(void) {
    has_avx2 = processor_has_avx2();
    PyObject *module = PyModule_Create(&MODULE);
    if (module && PyModule_AddStringConstant(module, "FORM", has_avx2 ? "AVX2" : "plain C"))
        Py_CLEAR(module);
    return module;
}
