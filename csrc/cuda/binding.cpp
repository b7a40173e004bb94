// The Python module absacap_kernels._cuda.
#include "../common/tensor_reader.h"
#include "launches.h"

using namespace absacap;

PYBIND11_MODULE(_cuda, module) {
  const TensorReader* reader = new TensorReader;  // never freed: a static would outlive the interpreter

  module.def("versions", cuda::versions);

  module.def("run", [reader](std::string_view name, py::dict parameters, py::dict tensors) {
    const Kernel kernel = cuda::find_kernel(name);
    if (!kernel) throw py::value_error("no CUDA kernel " + std::string(name));
    const std::vector<Argument> list = reader->read_all(parameters, tensors);
    const Arguments arguments(list.data(), static_cast<Index>(list.size()), 1);
    const py::gil_scoped_release unlocked;  // a launch blocks while the GPU's queue is full
    kernel(arguments);
  });
}
