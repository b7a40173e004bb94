// What a caller hands to a kernel. Free of Python, torch and any instruction set.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

namespace absacap {

using Index = std::int64_t;

enum class Type { none, integer, number, float32, bfloat16, float16, int64, boolean, text };

// A number, a string or a contiguous tensor.
struct Argument {
  std::string_view name;
  Type type = Type::none;
  Index integer = 0;  // the value, or the number of elements or characters
  double number = 0;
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

// Reads arguments by name. Every tensor is checked against the shape that the kernel will assume,
// so a launcher's mistake raises rather than touching foreign memory.
class Arguments {
 public:
  using Name = std::string_view;

  Arguments(const Argument* first, Index count, int threads) : threads(threads), first_(first), count_(count) {}

  const int threads;

  Index integer(Name name) const { return of_type(name, Type::integer).integer; }
  double number(Name name) const { return of_type(name, Type::number).number; }
  bool flag(Name name) const { return integer(name) != 0; }
  Index size(Name name) const {
    const Index value = integer(name);
    expect(value > 0, name, "is not a positive size");
    return value;
  }
  std::string_view text(Name name) const {
    const Argument& argument = of_type(name, Type::text);
    return {static_cast<const char*>(argument.data), static_cast<std::size_t>(argument.integer)};
  }
  // `choices` are the enumerators' names, in order.
  template <class Enum>
  Enum choice(Name name, std::initializer_list<std::string_view> choices) const {
    const auto found = std::find(choices.begin(), choices.end(), text(name));
    expect(found != choices.end(), name, "is not one of its choices");
    return static_cast<Enum>(found - choices.begin());
  }

  Array array(Name name, Shape shape, Presence presence = required) const {
    const Argument& found = tensor(name, shape, presence);
    expect(!found.data || found.type == Type::float32 || found.type == Type::bfloat16 || found.type == Type::float16,
           name, "is not of a fused float type");
    return {found.data, found.type};
  }
  float* floats(Name name, Shape shape, Presence presence = required) const {
    return typed<float>(name, Type::float32, shape, presence);
  }
  Index* indices(Name name, Shape shape, Presence presence = required) const {
    return typed<Index>(name, Type::int64, shape, presence);
  }
  const std::uint8_t* mask(Name name, Shape shape) const {
    return typed<std::uint8_t>(name, Type::boolean, shape, optional);
  }

  // A name that was not passed counts as None.
  bool has(Name name) const { return find(name).type != Type::none; }
  // For a member that holds the result in forward, and its gradient in backward.
  Name result_or_gradient() const { return has("grad_result") ? "grad_result" : "result"; }

  const Argument* begin() const { return first_; }
  const Argument* end() const { return first_ + count_; }

  void expect(bool holds, Name name, const char* otherwise) const {
    if (!holds) throw std::invalid_argument("kernel argument " + std::string(name) + " " + otherwise);
  }

 private:
  // Not inlined, as each kernel would hold dozens of copies.
  [[gnu::noinline]] const Argument& find(Name name) const {
    static constexpr Argument absent;
    for (const Argument& argument : *this) {
      if (argument.name.size() == name.size() && argument.name[0] == name[0] && argument.name == name) return argument;
    }
    return absent;
  }
  [[gnu::noinline]] const Argument& of_type(Name name, Type type) const {
    const Argument& argument = find(name);
    expect(argument.type == type, name, "is missing or of the wrong kind");
    return argument;
  }
  [[gnu::noinline]] const Argument& tensor(Name name, Shape shape, Presence presence) const {
    const Argument& found = find(name);
    if (found.type == Type::none && presence == optional) return found;
    Index elements = 1;
    for (Index size : shape) expect(!__builtin_mul_overflow(elements, size, &elements), name, "is too large");
    expect(found.data && found.integer == elements, name, "is not a tensor of the expected size");
    return found;
  }
  template <class T>
  T* typed(Name name, Type type, Shape shape, Presence presence) const {
    const Argument& found = tensor(name, shape, presence);
    expect(!found.data || found.type == type, name, "has the wrong dtype");
    return static_cast<T*>(found.data);
  }

  const Argument* first_;
  Index count_;
};

using Kernel = void (*)(const Arguments&);
using KernelFinder = Kernel (*)(std::string_view name);  // null for an unknown name

}  // namespace absacap
