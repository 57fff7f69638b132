// inferfuse._core: the C++ interface, thinly. The package's Python files make it pleasant.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <bit>
#include <mutex>

#include "inferfuse/model.h"
#include "python/conversions.h"
#include "python/interpreter.h"

namespace inferfuse {
namespace {

using namespace nb::literals;
using python::with_gil;
using python::WithoutGil;

/// logging.getLogger("inferfuse"), which is never freed.
nb::handle logger;

void log_to_python(LogLevel level, std::string_view message) {
  const auto names = std::to_array({"debug", "info", "warning"});
  const char* method = names.at(static_cast<int>(level));
  with_gil([&] {
    // No destructor may touch an object if an exiting interpreter ends this thread within the call.
    PyObject* text = lenient_text(message).release().ptr();
    if (!nb::steal(PyObject_CallMethod(logger.ptr(), method, "sN", "%s", text)).is_valid()) throw nb::python_error();
  });
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const char* name = error.kind() == ErrorKind::invalid       ? "InvalidError"
                       : error.kind() == ErrorKind::unsupported ? "UnsupportedError"
                       : error.kind() == ErrorKind::device_lost ? "DeviceLostError"
                                                                : "Error";
    const nb::object type = nb::module_::import_("inferfuse._errors").attr(name);
    PyErr_SetObject(type.ptr(), lenient_text(error.what()).ptr());
  }
}

/// Keeps an array alive. A DLPack capsule can be opened only once, and a run looks at its inputs twice.
template <class Array, class Data>
struct Held {
  explicit Held(Array given) : array(std::move(given)), view{type_from(array.dtype()), {}, array.data()} {
    view.shape.assign(array.shape_ptr(), array.shape_ptr() + array.ndim());
    std::int64_t step = 1;
    for (std::size_t axis = array.ndim(); axis-- > 0; step *= view.shape[axis]) {
      if (array.size() > 0 && view.shape[axis] > 1 && array.stride(axis) != step)
        throw Error(ErrorKind::invalid, "it is not contiguous");
    }
    const int device = array.device_type();
    if (device == nb::device::cuda::value || device == nb::device::cuda_managed::value) {
      view.location = Location::device;
    } else if (device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
      throw Error(ErrorKind::invalid, "it is neither on the host nor on an NVIDIA GPU");
    }
  }

  Array array;
  TensorView<Data> view;
};

using Input = Held<nb::ndarray<nb::ro>, const void>;
using Output = Held<nb::ndarray<>, void>;

/// An optional input that is not fed is absent.
using Inputs = std::vector<std::optional<Input>>;
using Outputs = std::vector<Output>;

InputViews views_of(const Inputs& inputs) {
  InputViews views;
  views.reserve(inputs.size());
  for (const auto& input : inputs) views.push_back(input ? input->view : TensorView<const void>());
  return views;
}

OutputViews views_of(const Outputs& outputs) {
  OutputViews views;
  views.reserve(outputs.size());
  for (const Output& output : outputs) views.push_back(output.view);
  return views;
}

/// NumPy has no bfloat16, so float32 stands in for it.
nb::object to_numpy(const Tensor& result) {
  auto tensor = std::make_unique<Tensor>(result.type() == DataType::bfloat16 ? result.cast(DataType::float32) : result);
  const nb::capsule owner(tensor.get(), [](void* owned) noexcept { delete static_cast<Tensor*>(owned); });
  Tensor& owned = *tensor.release();
  const std::vector<std::size_t> shape(owned.shape().begin(), owned.shape().end());
  return nb::ndarray<nb::numpy>(owned.bytes().data(), shape.size(), shape.data(), owner, nullptr,
                                dlpack_type(owned.type()))
      .cast();
}

nb::list describe_tensors(const std::vector<TensorInfo>& infos) {
  nb::list list;
  for (const TensorInfo& info : infos) {
    nb::list shape;
    for (const auto& [size, symbol] : info.shape.value_or(std::vector<Dimension>()))
      shape.append(size ? nb::cast(*size) : symbol.empty() ? nb::none() : lenient_text(symbol));
    list.append(nb::make_tuple(lenient_text(info.name), std::string(to_string(info.type)),
                               info.shape ? nb::object(nb::tuple(shape)) : nb::none()));
  }
  return list;
}

/// A context that Python threads may share: they take turns, and none holds the GIL meanwhile.
class SharedContext {
 public:
  SharedContext(const Model& model, const std::map<std::string, std::string>& carry)
      : model_(model), context_(model, {carry.begin(), carry.end()}) {}

  template <class Work>
  auto use(const Work& work) {
    const WithoutGil no_gil;
    const std::scoped_lock lock(turns_);
    return work(context_);
  }

  /// The inputs are aligned, and on the host.
  nb::list run(const Inputs& inputs) {
    const NamedTensors outputs = use([&](Context& context) { return context.run(named(inputs)); });
    nb::list arrays;
    for (const TensorInfo& info : context_.outputs()) arrays.append(to_numpy(outputs.at(info.name)));
    return arrays;
  }

  std::vector<Shape> warm_up_on(const Inputs& inputs) {
    return use([&](Context& context) { return context.warm_up_on(named(inputs)); });
  }

  /// `number` is its place among the model's inputs. The array is aligned, and on the host.
  void set_carried(std::size_t number, const Input& input) {
    const TensorInfo& info = model_.inputs().at(number);
    use([&](Context& context) { context.set_carried(info.name, borrowed(input, info.type)); });
  }

  /// `make_outputs` takes the outputs' shapes.
  void enqueue(const Inputs& inputs, const nb::callable& make_outputs, std::uintptr_t stream) {
    Outputs outputs;
    const OutputMaker make_views = [&](const std::vector<Shape>& shapes) {
      with_gil([&] { outputs = nb::cast<Outputs>(make_outputs(shapes)); });
      return views_of(outputs);
    };
    use([&](Context& context) {
      context.enqueue_making_outputs(views_of(inputs), make_views, std::bit_cast<void*>(stream));
    });
  }

 private:
  static Tensor borrowed(const Input& input, DataType declared) {
    const auto& [type, shape, data, location] = input.view;
    const Tensor tensor(type, shape, {std::shared_ptr<void>(), static_cast<std::byte*>(const_cast<void*>(data))});
    return declared == DataType::bfloat16 && type == DataType::float32 ? tensor.cast(declared) : tensor;
  }

  NamedTensors named(const Inputs& inputs) const {
    NamedTensors tensors;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::optional<Input>& input = inputs[i];
      if (!input) continue;
      const std::size_t needed = context_.inputs().size();
      const TensorInfo& info = i < needed ? context_.inputs()[i] : model_.optional_inputs().at(i - needed);
      tensors[info.name] = borrowed(*input, info.type);
    }
    return tensors;
  }

  Model model_;
  Context context_;
  python::Turns turns_;
};

void bind_options(nb::module_& module) {
  nb::enum_<Device>(module, "Device")
      .value("auto", Device::automatic)
      .value("cpu", Device::cpu)
      .value("cuda", Device::cuda);
  nb::enum_<Precision>(module, "Precision")
      .value("fp32", Precision::fp32)
      .value("tf32", Precision::tf32)
      .value("fp16", Precision::fp16)
      .value("bf16", Precision::bf16);
  nb::enum_<KernelSet>(module, "KernelSet")
      .value("auto", KernelSet::automatic)
      .value("own", KernelSet::own)
      .value("portable", KernelSet::portable)
      .value("libraries", KernelSet::libraries);
  nb::class_<Options>(module, "Options")
      .def("__init__", [](Options* place) { new (place) Options{.log = log_to_python}; })
      .def_rw("device", &Options::device)
      .def_rw("device_index", &Options::device_index)
      .def_rw("precision", &Options::precision)
      .def_rw("kernels", &Options::kernels)
      .def_rw("fuse", &Options::fuse)
      .def_rw("tune", &Options::tune)
      .def_rw("fallback", &Options::fallback)
      .def_rw("threads", &Options::threads)
      .def_rw("memory_limit", &Options::memory_limit)
      .def_rw("workspace_limit", &Options::workspace_limit)
      .def_rw("disabled_rules", &Options::disabled_rules)
      .def_rw("keep_fp32", &Options::keep_fp32)
      .def_rw("seed", &Options::seed);
}

void bind_model(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def_static(
          "from_file", [](const std::filesystem::path& file, const Options& options) { return Model(file, options); },
          nb::call_guard<WithoutGil>())
      .def_static("from_bytes",
                  [](const nb::bytes& contents, const Options& options) {
                    const std::span bytes(static_cast<const std::byte*>(contents.data()), contents.size());
                    const WithoutGil no_gil;
                    return Model::from_memory(bytes, options);
                  })
      .def("inputs", [](const Model& model) { return describe_tensors(model.inputs()); })
      .def("optional_inputs", [](const Model& model) { return describe_tensors(model.optional_inputs()); })
      .def("outputs", [](const Model& model) { return describe_tensors(model.outputs()); })
      .def("files", &Model::files)
      .def("device_name", &Model::device_name)
      .def("precision", &Model::precision)
      .def("save_engine", &Model::save_engine, nb::call_guard<WithoutGil>());
}

void bind_context(nb::module_& module) {
  nb::class_<Input>(module, "Input").def(nb::init<nb::ndarray<nb::ro>>(), "array"_a.noconvert());
  nb::class_<Output>(module, "Output").def(nb::init<nb::ndarray<>>(), "array"_a.noconvert());
  nb::class_<SizeRange>(module, "SizeRange").def(nb::init<std::int64_t, std::int64_t, std::int64_t>());
  nb::class_<SharedContext>(module, "Context")
      .def(nb::init<const Model&, const std::map<std::string, std::string>&>())
      .def("reset", [](SharedContext& self) { self.use([](Context& context) { context.reset(); }); })
      .def("carried",
           [](SharedContext& self, const std::string& input) {
             return to_numpy(self.use([&](Context& context) { return context.carried(input); }));
           })
      .def("set_carried", &SharedContext::set_carried)
      .def("reorder",
           [](SharedContext& self, const Shape& rows) { self.use([&](Context& context) { context.reorder(rows); }); })
      .def("run", &SharedContext::run)
      .def("enqueue", &SharedContext::enqueue)
      .def("warm_up_on", &SharedContext::warm_up_on)
      .def("warm_up_range",
           [](SharedContext& self, const std::vector<ShapeRange>& ranges) {
             return self.use([&](Context& context) { return context.warm_up_range(ranges); });
           })
      .def("warm_up",
           [](SharedContext& self, const std::vector<Shape>& shapes, const std::map<std::string, Shape>& optional) {
             return self.use([&](Context& context) { return context.warm_up(shapes, optional); });
           })
      .def("wait", [](SharedContext& self) { self.use([](Context& context) { context.wait(); }); });
}

}  // namespace
}  // namespace inferfuse

NB_MODULE(_core, module) {
  inferfuse::python::watch_the_process();
  inferfuse::logger = nanobind::module_::import_("logging").attr("getLogger")("inferfuse").release();
  nanobind::register_exception_translator(inferfuse::translate);
  // A model that lives until the process ends is no leak, and the library never prints.
  nanobind::set_leak_warnings(false);
  module.def("version", [] { return std::string(inferfuse::version()); });
  inferfuse::bind_options(module);
  inferfuse::bind_model(module);
  inferfuse::bind_context(module);
  inferfuse::bind_analysis(module);
  inferfuse::bind_memory(module);
  inferfuse::bind_quantize(module);
}
