#include "runtime/analysis/plan_detail.h"

namespace inferfuse {

Inspection inspect(const Model& model, const NamedTensors& inputs) {
  const Subject subject = Subject::of(model, inputs);
  const OnnxModel& onnx = subject.onnx;
  Inspection inspection;
  for (const auto& [domain, version] : onnx.opsets()) inspection.opsets[domain.empty() ? "ai.onnx" : domain] = version;
  for (int origin = 0; origin < onnx.node_count(); ++origin) ++inspection.operators[onnx.node_type(origin)];
  for (const TensorType& type : onnx.weight_types()) {
    inspection.weight_count += element_count(type.shape);
    inspection.weight_bytes += byte_count(type);
  }
  subject.run_stages([&](StageWork stage) {
    const ProgramPtr program = compile_into(inspection.plan, subject, stage);
    return stage.is_last ? GraphRunner() : subject.runner(program);
  });
  return inspection;
}

}  // namespace inferfuse
