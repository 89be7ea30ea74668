// Reading many small files, or their sizes and times, with the GIL released once.
#include "bulk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

typedef struct {

    size_t path_at; // In the arena of paths.
    bool is_found;
    int64_t size;
    size_t content_at;
    int64_t modified; // In nanoseconds.
} File;

typedef struct {
    File *each;
    Py_ssize_t count;
    Arena paths;
} Files;

static void free_files(Files *files) {
    free(files->each);
    free(files->paths.bytes);
}

static bool add_path(Files *files, PyObject *path, File *file) {
    PyObject *encoded;
    if (!PyUnicode_FSConverter(path, &encoded))
        return false;
    size_t size = (size_t)PyBytes_Size(encoded) + 1;
    char *room = arena_room(&files->paths, size);
    if (room) {
        memcpy(room, PyBytes_AsString(encoded), size);
        file->path_at = files->paths.used;
        files->paths.used += size;
    }
    Py_DECREF(encoded);
    return room || PyErr_NoMemory();
}

static bool list_files(PyObject *paths, Files *files) {
    *files = (Files){.count = PyList_Size(paths)};
    if (files->count < 0)
        return false;
    files->each = calloc((size_t)files->count + 1, sizeof(File));
    if (!files->each)
        return PyErr_NoMemory();
    for (Py_ssize_t n = 0; n < files->count; n++) {
        PyObject *path = PyList_GetItem(paths, n);
        if (!path || !add_path(files, path, &files->each[n]))
            return false;
    }
    return true;
}

static void read_file(File *file, const char *path, int64_t largest, Arena *contents) {
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC); // Or a pipe would hang.
    if (descriptor < 0)
        return;
    struct stat status;
    if (!fstat(descriptor, &status) && S_ISREG(status.st_mode) && status.st_size <= largest) {
        char *room = arena_room(contents, (size_t)status.st_size);
        file->is_found = room && read_exactly(descriptor, 0, status.st_size, room);
        file->size = file->is_found ? status.st_size : 0;
        file->content_at = contents->used;
        contents->used += (size_t)file->size;
    }
    close(descriptor);
}

static PyObject *list_of(const Files *files, const Arena *contents) {
    PyObject *list = PyList_New(files->count);
    for (Py_ssize_t n = 0; list && n < files->count; n++) {
        const File *file = &files->each[n];
        PyObject *item;
        if (!file->is_found)
            item = Py_NewRef(Py_None);
        else if (contents)
            item = PyBytes_FromStringAndSize(contents->bytes + file->content_at, file->size);
        else
            item = Py_BuildValue("(LL)", (long long)file->size, (long long)file->modified);
        if (!item || PyList_SetItem(list, n, item))
            Py_CLEAR(list);
    }
    return list;
}

PyObject *py_read_files(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *paths, *result = NULL;
    long long largest;
    if (!PyArg_ParseTuple(arguments, "OL", &paths, &largest))
        return NULL;
    Files files;
    Arena contents = {0};
    if (list_files(paths, &files)) {
        PyThreadState *thread = PyEval_SaveThread();
        for (File *file = files.each; file < files.each + files.count; file++)
            read_file(file, files.paths.bytes + file->path_at, largest, &contents);
        PyEval_RestoreThread(thread);
        result = list_of(&files, &contents);
    }
    free(contents.bytes);
    free_files(&files);
    return result;
}

static void stat_file(File *file, const char *path) {
    struct stat status;
    file->is_found =
        !stat(path, &status) &&
        !__builtin_mul_overflow(status.st_mtim.tv_sec, 1000000000, &file->modified) &&
        !__builtin_add_overflow(file->modified, status.st_mtim.tv_nsec, &file->modified);
    file->size = file->is_found ? status.st_size : 0;
}

PyObject *py_stat_files(PyObject *Py_UNUSED(module), PyObject *paths) {
    PyObject *result = NULL;
    Files files;
    if (list_files(paths, &files)) {
        PyThreadState *thread = PyEval_SaveThread();
        for (File *file = files.each; file < files.each + files.count; file++)
            stat_file(file, files.paths.bytes + file->path_at);
        PyEval_RestoreThread(thread);
        result = list_of(&files, NULL);
    }
    free_files(&files);
    return result;
}
