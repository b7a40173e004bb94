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

  // Names and strings point into the dictionaries, which must outlive the list.
  std::vector<Argument> read_all(const py::dict& parameters, const py::dict& tensors) const {
    std::vector<Argument> list;
    list.reserve(parameters.size() + tensors.size());
    for (const py::dict* values : {&parameters, &tensors}) {
      for (auto [name, value] : *values) list.push_back(read(characters(name), value));
    }
    return list;
  }

 private:
  Argument read(std::string_view name, py::handle value) const {
    if (value.is_none()) return {name};
    if (PyLong_Check(value.ptr())) return {name, Type::integer, value.cast<Index>()};
    if (PyFloat_Check(value.ptr())) return {name, Type::number, 0, value.cast<double>()};
    if (PyUnicode_Check(value.ptr())) {
      const std::string_view text = characters(value);
      return {name, Type::text, static_cast<Index>(text.size()), 0, const_cast<char*>(text.data())};
    }
    const py::object dtype = value.attr(dtype_);
    for (const auto& [known, type] : dtypes_) {
      if (dtype.is(known)) return {name, type, call(value, numel_), 0, reinterpret_cast<void*>(call(value, data_ptr_))};
    }
    throw py::type_error("no kernel takes dtype " + std::string(py::str(dtype)));
  }

  static std::string_view characters(py::handle string) {
    Py_ssize_t size = 0;
    const char* first = PyUnicode_AsUTF8AndSize(string.ptr(), &size);
    if (!first) throw py::error_already_set();
    return {first, static_cast<std::size_t>(size)};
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
