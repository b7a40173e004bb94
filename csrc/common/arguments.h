// What a caller hands to a kernel. Free of Python, torch and any instruction set.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

namespace absacap {

using Index = std::int64_t;

enum class Type { none, integer, real, float32, bfloat16, float16, int64, boolean };

// A number, or a contiguous tensor.
struct Argument {
  Type type = Type::none;
  Index integer = 0;  // the value, or the tensor's number of elements
  double real = 0;
  void* data = nullptr;
};

// A tensor of any fused float type. False when absent.
struct Array {
  void* data = nullptr;
  Type type = Type::none;

  explicit operator bool() const { return data != nullptr; }
  bool is_float32() const { return type == Type::float32; }
  Index element_bytes() const { return is_float32() ? 4 : 2; }
};

using Shape = std::initializer_list<Index>;
enum Presence { required, optional };

// Reads arguments in order. Every tensor is checked against the shape that the kernel will assume,
// so a launcher's mistake raises rather than touching foreign memory.
class Arguments {
 public:
  Arguments(const Argument* first, Index count, int threads) : threads(threads), first_(first), count_(count) {}

  const int threads;

  Index integer() { return next_of(Type::integer).integer; }
  double real() { return next_of(Type::real).real; }
  bool flag() { return integer() != 0; }
  Index size() {
    const Index value = integer();
    expect(value > 0, "is not a positive size");
    return value;
  }

  Array array(Shape shape, Presence presence = required) {
    const Argument& tensor = next_tensor(shape, presence);
    expect(
        !tensor.data || tensor.type == Type::float32 || tensor.type == Type::bfloat16 || tensor.type == Type::float16,
        "is not of a fused float type");
    return {tensor.data, tensor.type};
  }
  float* floats(Shape shape, Presence presence = required) { return typed<float>(Type::float32, shape, presence); }
  Index* indices(Shape shape, Presence presence = required) { return typed<Index>(Type::int64, shape, presence); }
  const std::uint8_t* mask(Shape shape) { return typed<std::uint8_t>(Type::boolean, shape, optional); }

  // The next tensor's number of elements, or 0 if it is absent.
  Index peek_elements() const { return read_ < count_ ? first_[read_].integer : 0; }

  void expect(bool holds, const char* otherwise) const {
    if (!holds) throw std::invalid_argument("kernel argument " + std::to_string(read_) + " " + otherwise);
  }

 private:
  const Argument& next() {
    expect(read_ < count_, "is the last, but more are needed");
    return first_[read_++];
  }
  const Argument& next_of(Type type) {
    const Argument& argument = next();
    expect(argument.type == type, "is of the wrong kind");
    return argument;
  }
  const Argument& next_tensor(Shape shape, Presence presence) {
    const Argument& tensor = next();
    if (tensor.type == Type::none && presence == optional) return tensor;
    Index elements = 1;
    for (Index size : shape) expect(!__builtin_mul_overflow(elements, size, &elements), "is too large");
    expect(tensor.data && tensor.integer == elements, "is not a tensor of the expected size");
    return tensor;
  }
  template <class T>
  T* typed(Type type, Shape shape, Presence presence) {
    const Argument& tensor = next_tensor(shape, presence);
    expect(!tensor.data || tensor.type == type, "has the wrong dtype");
    return static_cast<T*>(tensor.data);
  }

  const Argument* first_;
  Index count_;
  Index read_ = 0;
};

using Kernel = void (*)(Arguments&);
using KernelFinder = Kernel (*)(std::string_view name);  // null for an unknown name

}  // namespace absacap
