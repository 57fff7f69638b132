// What new input shapes cost on a GPU. docs/performance.md has the method.
//
//   bench-shapes MODEL fp32|fp16|plans SMALLEST LARGEST COUNT [TIMED]
//
// It runs COUNT different shapes between SMALLEST and LARGEST, such as 1x1 and 16x512, each given to all inputs. A
// largest size may have a step, as in 960:32. Then it checks the TIMED shape against the CPU, and times it untuned,
// after a warm-up of the range from it to LARGEST, and after one of its own. With `plans` in place of a precision it
// needs no GPU, and only counts the plans that those shapes take on an H100 in fp16.
#include <dlfcn.h>
#include <fmt/core.h>
#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>
#include <set>
#include <sstream>

#include "inferfuse/model.h"

namespace inferfuse {
namespace {

/// Calls the CUDA driver, which the model has loaded, so that this builds without the toolkit.
template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  if (function == nullptr || reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) != 0)
    throw std::runtime_error(fmt::format("{} failed", name));
}

/// It is never freed.
void* copy_to_device(const Tensor& tensor) {
  void* address = nullptr;
  call_driver("cuMemAlloc_v2", &address, tensor.bytes().size());
  call_driver("cuMemcpyHtoD_v2", address, tensor.bytes().data(), tensor.bytes().size());
  return address;
}

void print_memory(std::size_t shapes) {
  std::size_t free = 0;
  std::size_t total = 0;
  call_driver("cuMemGetInfo_v2", &free, &total);
  fmt::print("after {:4} shapes: {} MiB in use on the GPU, {} MiB on the host's heap\n", shapes, (total - free) >> 20,
             (mallinfo2().uordblks + mallinfo2().hblkhd) >> 20);
}

Shape parse_shape(const std::string& text) {
  Shape shape;
  std::istringstream sizes(text);
  for (std::string size; std::getline(sizes, size, 'x');) shape.push_back(std::stol(size));
  return shape;
}

Shape parse_steps(const std::string& text) {
  Shape steps;
  std::istringstream sizes(text);
  for (std::string size; std::getline(sizes, size, 'x');)
    steps.push_back(size.find(':') == std::string::npos ? 1 : std::max(std::stol(size.substr(size.find(':') + 1)), 1L));
  return steps;
}

Shape draw_shape(const Shape& smallest, const Shape& largest, const Shape& steps, std::minstd_rand& generator) {
  Shape shape;
  for (std::size_t axis = 0; axis < largest.size(); ++axis)
    shape.push_back(std::uniform_int_distribution(smallest.at(axis), largest[axis])(generator) / steps[axis] *
                    steps[axis]);
  return shape;
}

double milliseconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values.at(std::lround(share * static_cast<double>(values.size() - 1)));
}

/// Floats are normal. Integers are token numbers in the first input, and a mask in the others.
NamedTensors sample(const Model& model, const Shape& shape) {
  NamedTensors inputs;
  std::minstd_rand generator;
  std::normal_distribution<float> normal;
  for (const TensorInfo& input : model.inputs()) {
    Tensor values(DataType::float32, shape);
    for (float& value : values.elements<float>()) {
      const auto integer = inputs.empty() ? generator() % 1000 : generator() % 8 > 0 ? 1 : 0;
      value = input.type == DataType::float32 ? normal(generator) : static_cast<float>(integer);
    }
    inputs[input.name] = values.cast(input.type);
  }
  return inputs;
}

/// The largest difference in the first output, as a share of its largest magnitude.
double difference(const NamedTensors& actual, const NamedTensors& expected) {
  const Tensor a = actual.begin()->second.cast(DataType::float32);
  const Tensor b = expected.begin()->second.cast(DataType::float32);
  float worst = 0;
  float largest = 0;
  for (std::size_t i = 0; i < b.elements<float>().size(); ++i) {
    const float error = std::abs(a.elements<float>()[i] - b.elements<float>()[i]);
    worst = std::isnan(error) ? INFINITY : std::max(worst, error);
    largest = std::max(largest, std::abs(b.elements<float>()[i]));
  }
  return worst / largest;
}

class Benchmark {
 public:
  Benchmark(const std::string& file, Precision precision)
      : model_(file, {.device = Device::cuda,
                      .precision = precision,
                      .progress = [this](std::string_view task, auto, auto) { tasks_.emplace(task); }}),
        context_(model_),
        on_cpu_(Model(file, {.device = Device::cpu})),
        tolerance_(precision == Precision::fp32 ? 1e-4 : 2e-2) {}

  /// Returns whether nothing was tuned.
  bool sweep(const Shape& smallest, const Shape& largest, const Shape& steps, std::size_t count) {
    fmt::print("{}: the first run took {:.0f} ms\n", model_.device_name(), milliseconds([&] { prepare(largest); }));
    std::vector<double> first_visits;
    std::vector<double> others;
    std::set<Shape> seen{largest};
    std::minstd_rand generator;
    for (std::size_t attempt = 0; seen.size() <= count && attempt < 100 * count; ++attempt) {
      const Shape shape = draw_shape(smallest, largest, steps, generator);
      if (!seen.insert(shape).second) continue;
      tasks_.erase("compiling");
      const double cold = milliseconds([&] { run(shape); });
      const double warm = milliseconds([&] { run(shape); });
      (tasks_.contains("compiling") ? first_visits : others).push_back(cold - warm);
      if ((seen.size() - 1) % std::max<std::size_t>(count / 4, 1) == 0) print_memory(seen.size() - 1);
    }
    for (const auto& [name, costs] : {std::pair{"that compiled", first_visits}, {"in visited buckets", others}}) {
      if (costs.empty()) continue;
      fmt::print("{:4} shapes {}: median {:.3f} ms, p99 {:.3f} ms, most {:.3f} ms more than a warm run\n", costs.size(),
                 name, quantile(costs, 0.5), quantile(costs, 0.99), quantile(costs, 1));
    }
    return !tasks_.contains("tuning");
  }

  /// Returns whether each kind of plan agrees with the CPU.
  bool compare(const Shape& shape, const Shape& largest, const Shape& steps) {
    const NamedTensors inputs = sample(model_, shape);
    const NamedTensors expected = on_cpu_.run(inputs);
    bool is_right = true;
    const auto check = [&](std::string_view plan) {
      const double error = difference(context_.run(inputs), expected);
      fmt::print("{} {}: {:.3f} ms, {} launches, error {:.1e}\n", to_string(shape), plan,
                 quantile(context_.time(inputs, 50), 0.5), context_.kernels().size(), error);
      is_right = is_right && error <= tolerance_;
    };
    check("untuned");
    ShapeRange range;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      range.push_back({shape[axis], largest.at(axis), steps[axis]});
    const double wait = milliseconds([&] { context_.warm_up_range(std::vector(inputs.size(), range)); });
    check(fmt::format("after {:.0f} ms for its range", wait));
    context_.warm_up(std::vector(inputs.size(), shape));
    check("with its own plan");
    return is_right;
  }

 private:
  /// Puts inputs and outputs on the device that are large enough for every shape.
  void prepare(const Shape& largest) {
    int device = 0;
    void* driver_context = nullptr;
    call_driver("cuDeviceGet", &device, 0);
    call_driver("cuDevicePrimaryCtxRetain", &driver_context, device);
    call_driver("cuCtxSetCurrent", driver_context);
    const NamedTensors inputs = sample(model_, largest);
    const NamedTensors outputs = context_.run(inputs);
    for (const TensorInfo& input : model_.inputs())
      inputs_.push_back({input.type, {}, copy_to_device(inputs.at(input.name)), Location::device});
    for (const TensorInfo& output : model_.outputs())
      outputs_.push_back({output.type, {}, copy_to_device(outputs.at(output.name)), Location::device});
  }

  void run(const Shape& shape) {
    for (auto& input : inputs_) input.shape = shape;
    const std::vector<Shape> results = context_.output_shapes(inputs_);
    for (std::size_t i = 0; i < results.size(); ++i) outputs_[i].shape = results[i];
    context_.run(inputs_, outputs_);
  }

  /// What the model has reported progress in.
  std::set<std::string> tasks_;
  Model model_;
  Context context_;
  Context on_cpu_;
  double tolerance_;
  InputViews inputs_;
  OutputViews outputs_;
};

int count_plans(const std::vector<std::string>& words) {
  int plans = 0;
  const auto note = [&](LogLevel, std::string_view message) { plans += message.starts_with("a new plan") ? 1 : 0; };
  const Model model(words[0], {.precision = Precision::fp16, .target = "sm_90", .log = note});
  Context context(model);
  std::minstd_rand generator;
  std::vector<double> times(std::stoul(words[4]));
  for (double& time : times) {
    const Shape shape = draw_shape(parse_shape(words[2]), parse_shape(words[3]), parse_steps(words[3]), generator);
    std::vector<Tensor> zeros;
    InputViews inputs;
    for (const TensorInfo& input : model.inputs())
      inputs.push_back({input.type, shape, zeros.emplace_back(input.type, shape).bytes().data()});
    time = milliseconds([&] { context.output_shapes(inputs); });
  }
  fmt::print("{} plans; finding a shape's plan and sizes takes a median {:.3f} ms\n", plans, quantile(times, 0.5));
  return 0;
}

int measure(const std::vector<std::string>& words) {
  if (words.size() == 5 && words[1] == "plans") return count_plans(words);
  if (words.size() < 5 || words.size() > 6 || (words[1] != "fp32" && words[1] != "fp16")) {
    fmt::print(stderr, "usage: bench-shapes MODEL fp32|fp16|plans SMALLEST LARGEST COUNT [TIMED]\n");
    return 2;
  }
  Benchmark benchmark(words[0], words[1] == "fp32" ? Precision::fp32 : Precision::fp16);
  const Shape largest = parse_shape(words[3]);
  const Shape steps = parse_steps(words[3]);
  bool passed = benchmark.sweep(parse_shape(words[2]), largest, steps, std::stoul(words[4]));
  if (!passed) fmt::print("a new shape was tuned\n");
  if (words.size() == 6) passed = benchmark.compare(parse_shape(words[5]), largest, steps) && passed;
  return passed ? 0 : 1;
}

}  // namespace
}  // namespace inferfuse

int main(int count, char** words) {
  try {
    return inferfuse::measure({words + 1, words + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "bench-shapes: %s\n", error.what());
    return 1;
  }
}
