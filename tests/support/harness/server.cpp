// Serves kernel calls over stdin and stdout, in the format that client.py describes.
// Each tensor gets an allocation of its exact size, so that AddressSanitizer sees the smallest overrun.
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#include "instruction_sets.h"

using namespace absacap;

namespace {

struct Call {
  Index name_bytes, threads, arguments;
};
struct Field {
  Index type, integer;
  double number;
  Index name_bytes, bytes;
};
struct Tensor {
  std::unique_ptr<char[]> data;
  Index bytes;
};

void receive(void* to, Index bytes) {
  if (std::fread(to, bytes, 1, stdin) != 1) throw std::runtime_error("the call is cut short");
}

void serve(const Call& call) {
  std::string name(call.name_bytes, ' ');
  receive(name.data(), call.name_bytes);
  std::vector<Argument> list;
  std::vector<std::string> names(call.arguments);
  std::vector<Tensor> tensors;
  for (Index n = 0; n < call.arguments; ++n) {
    Field field;
    receive(&field, sizeof field);
    names[n].resize(field.name_bytes);
    receive(names[n].data(), field.name_bytes);
    list.push_back({names[n], static_cast<Type>(field.type), field.integer, field.number});
    if (!field.bytes) continue;
    tensors.push_back({std::make_unique<char[]>(field.bytes), field.bytes});
    receive(list.back().data = tensors.back().data.get(), field.bytes);
  }
  const Kernel kernel = baseline::find_kernel(name);
  if (!kernel) throw std::runtime_error("no kernel " + name);
  const Arguments arguments(list.data(), call.arguments, static_cast<int>(call.threads));
  kernel(arguments);
  for (const Tensor& tensor : tensors) std::fwrite(tensor.data.get(), tensor.bytes, 1, stdout);
  std::fflush(stdout);
}

}  // namespace

int main() {
  for (Call call; std::fread(&call, sizeof call, 1, stdin) == 1;) serve(call);
}
