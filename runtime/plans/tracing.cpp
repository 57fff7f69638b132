#include "runtime/plans/tracing.h"

#include <filesystem>

#include "graph/support/fail.h"

namespace inferfuse {

TracedStage lower_traced(const Shape& arguments, bool are_free, const Lower& lower) {
  TracedStage traced{{}, std::make_shared<SizeTrace>(arguments, are_free)};
  try {
    traced.stage = lower(*traced.trace);
  } catch (const Error&) {
    // With constants the message has the request's numbers, and not expressions.
    if (are_free) lower(*std::make_shared<SizeTrace>(arguments, false));
    throw;
  }
  // A size that was pinned stays free, so that the plans for its other values share their kernels.
  if (auto fewer = traced.trace->pins().empty() ? traced.trace->with_fewer_arguments() : nullptr) {
    traced.stage = lower(*fewer);
    traced.trace = std::move(fewer);
  }
  return traced;
}

std::string to_string(const Pin& pin) {
  const std::string place =
      fmt::format("{}:{}", std::filesystem::path(pin.place.file_name()).filename().string(), pin.place.line());
  return pin.cause.empty() ? fmt::format("{}, by {}", pin.size, place)
                           : fmt::format("{}, by node '{}' ({})", pin.size, pin.cause, place);
}

std::string describe(const SizeTrace& trace) {
  std::string text;
  for (const Pin& pin : trace.pins()) text += "pins " + to_string(pin) + "; ";
  for (const std::string& guard : trace.guards()) text += guard + "; ";
  return text.empty() ? "no sizes" : text.substr(0, text.size() - 2);
}

}  // namespace inferfuse
