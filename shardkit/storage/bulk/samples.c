// `read_samples`: checking its arguments, and holding on to them while its steps run.
#include "samples.h"

// What a call has taken hold of, besides the request's own parts.
typedef struct {
    Request request;
    Py_buffer indices, slots, starts;
    Shard **by_number; // Each shard's place among those of the request.
    PyObject *opened;  // What `open_shard` returned, which keeps the files and tables alive.
} Call;

static bool refuse(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return false;
}

static bool allocate(void *pointer, Py_ssize_t count, size_t size) {
    void *memory = calloc((size_t)count + 1, size);
    memcpy(pointer, &memory, sizeof memory);
    return memory || PyErr_NoMemory();
}

static bool view_int64(PyObject *array, Py_buffer *view) {
    if (PyObject_GetBuffer(array, view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT))
        return false;
    bool is_integer = !strcmp(view->format, "l") || !strcmp(view->format, "q");
    return (is_integer && view->itemsize == 8 && view->ndim == 1 && !((uintptr_t)view->buf % 8)) ||
           refuse("indices, slots and starts are int64 arrays of one axis");
}

static bool list_samples(Call *call, int64_t *last_slot) {
    Request *request = &call->request;
    if (call->slots.len != call->indices.len || call->starts.shape[0] < 2)
        return refuse("there must be a slot for each index, and a shard");
    request->sample_count = call->indices.shape[0];
    if (!allocate(&request->samples, request->sample_count, sizeof(Sample)))
        return false;
    const int64_t *indices = call->indices.buf, *slots = call->slots.buf,
                  *starts = call->starts.buf;
    for (Py_ssize_t n = 0; n < request->sample_count; n++) {
        if (indices[n] < starts[0] || indices[n] >= starts[call->starts.shape[0] - 1] ||
            slots[n] < 0)
            return refuse("an index or a slot is out of range");
        request->samples[n] = (Sample){.index = indices[n], .slot = slots[n]};
        *last_slot = slots[n] > *last_slot ? slots[n] : *last_slot;
    }
    return true;
}

static bool describe_shard(PyObject *opened, int64_t sample_count, Shard *shard) {
    PyObject *file;
    long long file_size, changed_ns;
    Py_ssize_t rows_size, lows_size;
    if (!PyArg_ParseTuple(opened, "OiLLy#y#y#", &file, &shard->descriptor, &file_size, &changed_ns,
                          &shard->rows, &rows_size, &shard->lows, &lows_size, &shard->widths,
                          &shard->column_count))
        return false;
    shard->file_size = file_size;
    shard->changed_ns = changed_ns;
    for (Py_ssize_t column = 0; column < shard->column_count; column++) {
        if (shard->widths[column] > sizeof(int64_t))
            return refuse("a column of a table is too wide");
        shard->row_size += shard->widths[column];
    }
    bool has_all_rows = !shard->row_size || rows_size / shard->row_size >= sample_count;
    return (has_all_rows && file_size >= 0 && lows_size == 8 * shard->column_count) ||
           refuse("a table does not fit its shard");
}

// The number of the shard that holds an index.
static Py_ssize_t shard_of(int64_t index, const int64_t *starts, Py_ssize_t shard_count) {
    Py_ssize_t first = 0;
    for (Py_ssize_t count = shard_count; count > 1; count -= count / 2)
        first += starts[first + count / 2] <= index ? count / 2 : 0;
    return first;
}

static Shard *open_one(Call *call, PyObject *open_shard, Py_ssize_t number) {
    const int64_t *starts = call->starts.buf;
    Shard *shard = &call->request.shards[call->request.shard_count++];
    PyObject *opened = PyObject_CallFunction(open_shard, "n", number);
    bool is_kept = opened && !PyList_Append(call->opened, opened);
    Py_XDECREF(opened);
    return is_kept && describe_shard(opened, starts[number + 1] - starts[number], shard) ? shard
                                                                                         : NULL;
}

static bool open_shards(Call *call, PyObject *open_shard) {
    Request *request = &call->request;
    const int64_t *starts = call->starts.buf;
    Py_ssize_t shard_count = call->starts.shape[0] - 1;
    Py_ssize_t most = shard_count < request->sample_count ? shard_count : request->sample_count;
    if (!allocate(&request->shards, most, sizeof(Shard)) ||
        !allocate(&call->by_number, shard_count, sizeof(Shard *)) ||
        !(call->opened = PyList_New(0)))
        return false;
    for (Py_ssize_t n = 0; n < request->sample_count; n++) {
        Sample *sample = &request->samples[n];
        Py_ssize_t number = shard_of(sample->index, starts, shard_count);
        if (!call->by_number[number])
            call->by_number[number] = open_one(call, open_shard, number);
        sample->shard = call->by_number[number];
        sample->row = sample->index - starts[number];
        if (!sample->shard)
            return false;
    }
    return true;
}

static bool describe_wanted(PyObject *given, int64_t last_slot, Wanted *wanted) {
    int encoding;
    if (!PyArg_ParseTuple(given, "niOO", &wanted->place, &encoding, &wanted->make, &wanted->column))
        return false;
    if (encoding < 0 || encoding >= ENCODINGS || wanted->place < 0)
        return refuse("a value has an unknown encoding or place");
    wanted->encoding = (Encoding)encoding;
    if (!is_dense(wanted->encoding))
        return (PyList_Check(wanted->column) && last_slot < PyList_Size(wanted->column)) ||
               refuse("a column of objects is a list with room for each slot");
    Py_buffer *array = &wanted->array;
    if (PyObject_GetBuffer(wanted->column, array, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE))
        return false;
    if (!array->ndim || last_slot >= array->shape[0])
        return refuse("a dense column has room for each slot");
    wanted->row_size = array->len / array->shape[0];
    return true;
}

static bool list_wanted(Request *request, PyObject *given, int64_t last_slot) {
    if (!allocate(&request->wanted, PyTuple_Size(given), sizeof(Wanted)))
        return false;
    request->wanted_count = PyTuple_Size(given);
    for (Py_ssize_t n = 0; n < request->wanted_count; n++)
        if (!describe_wanted(PyTuple_GetItem(given, n), last_slot, &request->wanted[n]))
            return false;
    return true;
}

static bool list_features(Request *request, PyObject *given) {
    request->feature_count = PyTuple_Size(given);
    if (!allocate(&request->features, request->feature_count, sizeof(Feature)))
        return false;
    for (Py_ssize_t n = 0; n < request->feature_count; n++) {
        Feature *feature = &request->features[n];
        if (!PyArg_ParseTuple(PyTuple_GetItem(given, n), "y#i", &feature->name, &feature->name_size,
                              &feature->kind))
            return false;
    }
    return true;
}

static bool run_steps(Request *request) {
    PyThreadState *thread = PyEval_SaveThread();
    bool is_sound = gather(request) && are_unchanged(request);
    PyEval_RestoreThread(thread);
    if (!is_sound || !deliver(request))
        return false;
    if (request->unread_objects) {
        thread = PyEval_SaveThread();
        is_sound = read_large(request) && are_unchanged(request);
        PyEval_RestoreThread(thread);
    }
    return is_sound;
}

static void release(Call *call) {
    Request *request = &call->request;
    Py_XDECREF(request->unread_objects);
    for (Py_ssize_t n = 0; n < request->wanted_count; n++)
        PyBuffer_Release(&request->wanted[n].array);
    free(request->samples);
    free(request->wanted);
    free(request->features);
    free(request->values);
    free(request->arena.bytes);
    free(request->shards);
    free(call->by_number);
    Py_XDECREF(call->opened);
    PyBuffer_Release(&call->indices);
    PyBuffer_Release(&call->slots);
    PyBuffer_Release(&call->starts);
}

PyObject *py_read_samples(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *indices, *slots, *starts, *open_shard, *wanted, *features;
    if (!PyArg_ParseTuple(arguments, "OOOOO!O!", &indices, &slots, &starts, &open_shard,
                          &PyTuple_Type, &wanted, &PyTuple_Type, &features))
        return NULL;
    Call call = {0};
    int64_t last_slot = 0;
    bool is_read = view_int64(indices, &call.indices) && view_int64(slots, &call.slots) &&
                   view_int64(starts, &call.starts) && list_samples(&call, &last_slot) &&
                   list_wanted(&call.request, wanted, last_slot) &&
                   list_features(&call.request, features) && open_shards(&call, open_shard) &&
                   run_steps(&call.request);
    release(&call);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(is_read);
}
