#include "inferfuse/c_api.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "importers/onnx/limits.h"
#include "runtime/api/check_tensors.h"

struct inferfuse_options {
  inferfuse::Options options;
};

struct inferfuse_model {
  inferfuse::Model model;
};

struct inferfuse_context {
  inferfuse::Model model;
  inferfuse::Context context;
  /// Those of the latest inferfuse_run.
  inferfuse::NamedTensors outputs;
  /// That of the latest inferfuse_carried.
  inferfuse::Tensor carried;
};

namespace inferfuse {
namespace {

static_assert(INFERFUSE_MAX_RANK >= importer::max_rank);
static_assert(INFERFUSE_FLOAT16 == static_cast<int>(DataType::float16));
static_assert(INFERFUSE_FLOAT64 == static_cast<int>(DataType::float64));
static_assert(INFERFUSE_UNSUPPORTED == static_cast<int>(ErrorKind::unsupported));
static_assert(INFERFUSE_DEVICE_LOST == static_cast<int>(ErrorKind::device_lost));
static_assert(INFERFUSE_LOG_WARNING == static_cast<int>(LogLevel::warning));

inferfuse_status report_status(inferfuse_status status, std::string_view message, inferfuse_error* error) {
  if (error != nullptr) error->message[message.copy(error->message, sizeof error->message - 1)] = '\0';
  return status;
}

/// No exception may reach a caller in C.
template <class Body>
inferfuse_status guarded(inferfuse_error* error, const Body& body) {
  try {
    body();
    return report_status(INFERFUSE_OK, "", error);
  } catch (const Error& failure) {
    return report_status(static_cast<inferfuse_status>(failure.kind()), failure.what(), error);
  } catch (const std::bad_alloc&) {
    return report_status(INFERFUSE_OUT_OF_HOST_MEMORY, "out of host memory", error);
  } catch (const std::exception& failure) {
    return report_status(INFERFUSE_FAILED, failure.what(), error);
  }
}

template <class T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) invalid("'{}' is null", name);
  return pointer;
}

template <class T>
std::span<T> array_of(T* first, std::size_t count, std::string_view name) {
  return {count > 0 ? required(first, name) : first, count};
}

/// The handle is null if `make` fails.
template <class Handle, class Make>
inferfuse_status create(Handle** handle, inferfuse_error* error, const Make& make) {
  return guarded(error, [&] {
    *required(handle, "the place for the handle") = nullptr;
    *handle = new Handle(make());
  });
}

Options options_in(const inferfuse_options* handle) { return handle != nullptr ? handle->options : Options{}; }

std::size_t checked_rank(std::int32_t rank) {
  if (rank < 0 || rank > INFERFUSE_MAX_RANK) invalid("a tensor's rank is {}", rank);
  return rank;
}

Shape shape_of(const inferfuse_tensor& tensor) { return {tensor.shape, tensor.shape + checked_rank(tensor.rank)}; }

template <class Views>
Views views_of(const inferfuse_tensor* tensors, std::size_t count, std::string_view name) {
  Views views;
  for (const inferfuse_tensor& tensor : array_of(tensors, count, name)) {
    if (tensor.type < INFERFUSE_BOOL || tensor.type > INFERFUSE_FLOAT64) invalid("a tensor's type is {}", tensor.type);
    if (tensor.location != INFERFUSE_HOST && tensor.location != INFERFUSE_DEVICE)
      invalid("a tensor's location is {}", tensor.location);
    views.push_back(
        {static_cast<DataType>(tensor.type), shape_of(tensor), tensor.data, static_cast<Location>(tensor.location)});
  }
  return views;
}

void set_type(inferfuse_tensor& tensor, DataType type, const Shape& shape) {
  if (shape.size() > INFERFUSE_MAX_RANK) unsupported("a rank above {}", int{INFERFUSE_MAX_RANK});
  tensor.type = static_cast<std::int32_t>(type);
  tensor.rank = static_cast<std::int32_t>(shape.size());
  std::ranges::copy(shape, tensor.shape);
}

void describe_tensor(const std::vector<TensorInfo>& infos, std::size_t index, const char** name,
                     inferfuse_tensor* declared) {
  if (index >= infos.size()) invalid("the index is {}, and the count is {}", index, infos.size());
  const TensorInfo& info = infos[index];
  Shape shape;
  for (const Dimension& dimension : info.shape.value_or(std::vector<Dimension>()))
    shape.push_back(dimension.size.value_or(-1));
  *required(declared, "declared") = {};
  set_type(*declared, info.type, shape);
  if (!info.shape) declared->rank = -1;
  if (name != nullptr) *name = info.name.c_str();
}

std::span<inferfuse_tensor> outputs_to_fill(const Context& context, inferfuse_tensor* outputs, std::size_t count) {
  if (count != context.outputs().size())
    invalid("the number of outputs is {}, and the model has {}", count, context.outputs().size());
  return array_of(outputs, count, "outputs");
}

void set_types(std::span<inferfuse_tensor> outputs, const Context& context, const std::vector<Shape>& shapes) {
  for (std::size_t i = 0; i < outputs.size(); ++i) set_type(outputs[i], context.outputs()[i].type, shapes[i]);
}

NamedTensors borrow_inputs(const inferfuse_context& handle, const inferfuse_tensor* inputs, std::size_t count) {
  const DeclaredInputs declared{handle.context.inputs(), handle.model.optional_inputs()};
  const auto [views, fed] = check_inputs(declared, views_of<InputViews>(inputs, count, "inputs"));
  NamedTensors tensors;
  for (std::size_t i = 0; i < views.size(); ++i) {
    if (views[i].location != Location::host) invalid("for inputs on the device, use inferfuse_run_into");
    tensors[declared.at(i, fed).name] = borrow(views[i]);
  }
  return tensors;
}

}  // namespace
}  // namespace inferfuse

using namespace inferfuse;

inferfuse_status inferfuse_options_create(inferfuse_options** options, inferfuse_error* error) {
  return create(options, error, [] { return inferfuse_options{}; });
}

void inferfuse_options_destroy(inferfuse_options* options) { delete options; }

inferfuse_status inferfuse_options_set(inferfuse_options* options, const char* name, const char* value,
                                       inferfuse_error* error) {
  return guarded(error, [&] {
    set_option(required(options, "options")->options, required(name, "name"), required(value, "value"));
  });
}

inferfuse_status inferfuse_options_set_log(inferfuse_options* options, inferfuse_log_sink sink, void* user,
                                           inferfuse_error* error) {
  return guarded(error, [&] {
    required(options, "options")->options.log = [sink, user](LogLevel level, std::string_view message) {
      if (sink != nullptr) sink(user, static_cast<std::int32_t>(level), std::string(message).c_str());
    };
  });
}

inferfuse_status inferfuse_model_load(const char* file, const inferfuse_options* options, inferfuse_model** model,
                                      inferfuse_error* error) {
  return create(model, error, [&] { return inferfuse_model{Model(required(file, "file"), options_in(options))}; });
}

inferfuse_status inferfuse_model_from_memory(const void* contents, size_t bytes, const inferfuse_options* options,
                                             inferfuse_model** model, inferfuse_error* error) {
  return create(model, error, [&] {
    return inferfuse_model{
        Model::from_memory(array_of(static_cast<const std::byte*>(contents), bytes, "contents"), options_in(options))};
  });
}

void inferfuse_model_destroy(inferfuse_model* model) { delete model; }

inferfuse_status inferfuse_model_save_engine(const inferfuse_model* model, const char* file, inferfuse_error* error) {
  return guarded(error, [&] { required(model, "model")->model.save_engine(required(file, "file")); });
}

const char* inferfuse_model_device_name(const inferfuse_model* model) {
  return model != nullptr ? model->model.device_name().c_str() : "";
}

size_t inferfuse_model_input_count(const inferfuse_model* model) {
  return model != nullptr ? model->model.inputs().size() : 0;
}

size_t inferfuse_model_optional_input_count(const inferfuse_model* model) {
  return model != nullptr ? model->model.optional_inputs().size() : 0;
}

size_t inferfuse_model_output_count(const inferfuse_model* model) {
  return model != nullptr ? model->model.outputs().size() : 0;
}

inferfuse_status inferfuse_model_input(const inferfuse_model* model, size_t index, const char** name,
                                       inferfuse_tensor* declared, inferfuse_error* error) {
  return guarded(error, [&] { describe_tensor(required(model, "model")->model.inputs(), index, name, declared); });
}

inferfuse_status inferfuse_model_optional_input(const inferfuse_model* model, size_t index, const char** name,
                                                inferfuse_tensor* declared, inferfuse_error* error) {
  return guarded(error,
                 [&] { describe_tensor(required(model, "model")->model.optional_inputs(), index, name, declared); });
}

inferfuse_status inferfuse_model_output(const inferfuse_model* model, size_t index, const char** name,
                                        inferfuse_tensor* declared, inferfuse_error* error) {
  return guarded(error, [&] { describe_tensor(required(model, "model")->model.outputs(), index, name, declared); });
}

inferfuse_status inferfuse_context_create(const inferfuse_model* model, inferfuse_context** context,
                                          inferfuse_error* error) {
  return create(context, error,
                [&] { return inferfuse_context{required(model, "model")->model, Context(model->model)}; });
}

inferfuse_status inferfuse_context_create_carrying(const inferfuse_model* model, const char* const* inputs,
                                                   const char* const* outputs, size_t count,
                                                   inferfuse_context** context, inferfuse_error* error) {
  return create(context, error, [&] {
    Carry carry;
    for (std::size_t i = 0; i < count; ++i) {
      const char* input = required(required(inputs, "inputs")[i], "an input's name");
      if (!carry.emplace(input, required(required(outputs, "outputs")[i], "an output's name")).second)
        invalid("input '{}' is carried twice", input);
    }
    return inferfuse_context{required(model, "model")->model, Context(model->model, carry)};
  });
}

void inferfuse_context_destroy(inferfuse_context* context) { delete context; }

inferfuse_status inferfuse_reset(inferfuse_context* context, inferfuse_error* error) {
  return guarded(error, [&] { required(context, "context")->context.reset(); });
}

inferfuse_status inferfuse_carried(inferfuse_context* context, const char* input, inferfuse_tensor* tensor,
                                   inferfuse_error* error) {
  return guarded(error, [&] {
    Tensor& copy = required(context, "context")->carried;
    copy = context->context.carried(required(input, "input"));
    *required(tensor, "tensor") = {.data = copy.bytes().data(), .location = INFERFUSE_HOST};
    set_type(*tensor, copy.type(), copy.shape());
  });
}

inferfuse_status inferfuse_set_carried(inferfuse_context* context, const char* input, const inferfuse_tensor* tensor,
                                       inferfuse_error* error) {
  return guarded(error, [&] {
    const TensorView<const void> view = views_of<InputViews>(tensor, 1, "tensor")[0];
    if (view.location != Location::host) invalid("a carried tensor is set from host memory");
    if (element_count(view.shape) > 0) required(view.data, "the tensor's data");
    required(context, "context")->context.set_carried(required(input, "input"), borrow(view));
  });
}

inferfuse_status inferfuse_reorder(inferfuse_context* context, const int64_t* rows, size_t count,
                                   inferfuse_error* error) {
  return guarded(error, [&] {
    const std::span list = array_of(rows, count, "rows");
    required(context, "context")->context.reorder({list.begin(), list.end()});
  });
}

inferfuse_status inferfuse_run(inferfuse_context* context, const inferfuse_tensor* inputs, size_t input_count,
                               inferfuse_tensor* outputs, size_t output_count, inferfuse_error* error) {
  return guarded(error, [&] {
    const NamedTensors tensors = borrow_inputs(*required(context, "context"), inputs, input_count);
    const std::span results = outputs_to_fill(context->context, outputs, output_count);
    context->outputs = context->context.run(tensors);
    for (std::size_t i = 0; i < results.size(); ++i) {
      Tensor& tensor = context->outputs.at(context->context.outputs()[i].name);
      results[i] = {.data = tensor.bytes().data(), .location = INFERFUSE_HOST};
      set_type(results[i], tensor.type(), tensor.shape());
    }
  });
}

inferfuse_status inferfuse_run_into(inferfuse_context* context, const inferfuse_tensor* inputs, size_t input_count,
                                    const inferfuse_tensor* outputs, size_t output_count, inferfuse_error* error) {
  return guarded(error, [&] {
    required(context, "context")
        ->context.run(views_of<InputViews>(inputs, input_count, "inputs"),
                      views_of<OutputViews>(outputs, output_count, "outputs"));
  });
}

inferfuse_status inferfuse_enqueue(inferfuse_context* context, const inferfuse_tensor* inputs, size_t input_count,
                                   const inferfuse_tensor* outputs, size_t output_count, void* stream,
                                   inferfuse_error* error) {
  return guarded(error, [&] {
    required(context, "context")
        ->context.enqueue(views_of<InputViews>(inputs, input_count, "inputs"),
                          views_of<OutputViews>(outputs, output_count, "outputs"), stream);
  });
}

inferfuse_status inferfuse_wait(inferfuse_context* context, inferfuse_error* error) {
  return guarded(error, [&] { required(context, "context")->context.wait(); });
}

inferfuse_status inferfuse_warm_up(inferfuse_context* context, const inferfuse_tensor* inputs, size_t input_count,
                                   inferfuse_tensor* outputs, size_t output_count, inferfuse_error* error) {
  return guarded(error, [&] {
    const Model& model = required(context, "context")->model;
    const std::span results = outputs_to_fill(context->context, outputs, output_count);
    std::vector<Shape> shapes;
    std::map<std::string, Shape> optional;
    const std::size_t needed = model.inputs().size();
    for (std::size_t i = 0; i < array_of(inputs, input_count, "inputs").size(); ++i) {
      if (i < needed || i >= needed + model.optional_inputs().size()) {
        shapes.push_back(shape_of(inputs[i]));
      } else if (inputs[i].data != nullptr || inputs[i].rank != 0) {
        optional[model.optional_inputs()[i - needed].name] = shape_of(inputs[i]);
      }
    }
    set_types(results, context->context, context->context.warm_up(shapes, optional));
  });
}

inferfuse_status inferfuse_warm_up_on(inferfuse_context* context, const inferfuse_tensor* inputs, size_t input_count,
                                      inferfuse_tensor* outputs, size_t output_count, inferfuse_error* error) {
  return guarded(error, [&] {
    const std::span results = outputs_to_fill(required(context, "context")->context, outputs, output_count);
    set_types(results, context->context, context->context.warm_up_on(borrow_inputs(*context, inputs, input_count)));
  });
}

inferfuse_status inferfuse_warm_up_range(inferfuse_context* context, const inferfuse_shape_range* ranges,
                                         size_t input_count, inferfuse_tensor* outputs, size_t output_count,
                                         inferfuse_error* error) {
  return guarded(error, [&] {
    const std::span results = outputs_to_fill(required(context, "context")->context, outputs, output_count);
    std::vector<ShapeRange> shapes;
    for (const inferfuse_shape_range& range : array_of(ranges, input_count, "ranges")) {
      ShapeRange& shape = shapes.emplace_back();
      for (const auto& [least, most, step] : std::span(range.sizes, checked_rank(range.rank)))
        shape.push_back({least, most, step});
    }
    set_types(results, context->context, context->context.warm_up_range(shapes));
  });
}
