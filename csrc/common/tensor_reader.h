// Turns Python values into kernel arguments. It duck-types tensors and never includes torch, so one build serves
// every torch version.
#pragma once

#include <pybind11/pybind11.h>

#include <vector>

#include "arguments.h"

namespace absacap {

namespace py = pybind11;

class TensorReader {
 public:
  TensorReader() {
    const py::module_ torch = py::module_::import("torch");
    for (auto [name, type] : {std::pair{"float32", Type::float32},
                              {"bfloat16", Type::bfloat16},
                              {"float16", Type::float16},
                              {"int64", Type::int64},
                              {"bool", Type::boolean}}) {
      dtypes_.emplace_back(torch.attr(name), type);
    }
  }

  std::vector<Argument> read_all(const py::tuple& values) const {
    std::vector<Argument> list;
    list.reserve(values.size());
    for (py::handle value : values) list.push_back(read(value));
    return list;
  }

 private:
  Argument read(py::handle value) const {
    if (value.is_none()) return {};
    if (PyLong_Check(value.ptr())) return {Type::integer, value.cast<Index>()};
    if (PyFloat_Check(value.ptr())) return {Type::real, 0, value.cast<double>()};
    const py::object dtype = value.attr(dtype_);
    for (const auto& [known, type] : dtypes_) {
      if (dtype.is(known)) return {type, call(value, numel_), 0, reinterpret_cast<void*>(call(value, data_ptr_))};
    }
    throw py::type_error("no kernel takes dtype " + std::string(py::str(dtype)));
  }

  static py::object interned(const char* name) {
    return py::reinterpret_steal<py::object>(PyUnicode_InternFromString(name));
  }
  static Index call(py::handle tensor, py::handle method) {
    const auto result = py::reinterpret_steal<py::object>(PyObject_CallMethodNoArgs(tensor.ptr(), method.ptr()));
    if (!result) throw py::error_already_set();
    return result.cast<Index>();
  }

  std::vector<std::pair<py::object, Type>> dtypes_;
  py::object dtype_ = interned("dtype"), numel_ = interned("numel"), data_ptr_ = interned("data_ptr");
};

}  // namespace absacap
