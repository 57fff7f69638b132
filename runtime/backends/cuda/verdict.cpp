#include "runtime/backends/cuda/verdict.h"

#include <sstream>

namespace inferfuse::cuda {

std::string Verdict::text() const {
  if (!release) return stand_in.empty() ? name : name + '\n' + stand_in;
  return name + '\n' + stand_in + (release == Release::at_once ? "\nat once" : "\nafter the wait");
}

Verdict Verdict::from_text(const std::string& text) {
  std::istringstream lines(text);
  Verdict verdict;
  std::getline(lines, verdict.name);
  std::getline(lines, verdict.stand_in);
  if (std::string line; std::getline(lines, line))
    verdict.release = line == "at once" ? Release::at_once : Release::after_wait;
  return verdict;
}

}  // namespace inferfuse::cuda
