// The bulk reader as a Python module.
#include "bulk.h"

static PyMethodDef FUNCTIONS[] = {
    {"read_files", py_read_files, METH_VARARGS, NULL},
    {"stat_files", py_stat_files, METH_O, NULL},
    {"read_samples", py_read_samples, METH_VARARGS, NULL},
    {"parse_tar_index", py_parse_tar_index, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "shardkit.storage._bulk",
                             .m_methods = FUNCTIONS};

PyMODINIT_FUNC PyInit__bulk(void) {
    return PyModule_Create(&MODULE);
}
