#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <Python.h>
#include <unistd.h>

#include <cmath>

#include "sums.h"

static PyObject* answers(PyObject*, PyObject*) {
  long values[] = {1L << 40, -2};
  at::Tensor tensor = at::from_blob(values, {2}, at::kLong);
  const long* typed = tensor.data_ptr<long>();
  const long* cast = (long*)tensor.data_ptr();
#ifdef _OPENMP
  const int has_openmp = 1;
#else
  const int has_openmp = 0;
#endif
  return Py_BuildValue("(NNdi)", PyLong_FromLong(total(typed, 2)), PyLong_FromLong(cast[1]), M_PI, has_openmp);
}

static PyMethodDef methods[] = {{"answers", answers, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "habits", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_habits() { return PyModule_Create(&definition); }
