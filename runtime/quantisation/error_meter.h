#pragma once

#include <map>
#include <string>

#include "inferfuse/model.h"

namespace inferfuse::quantisation {

struct OutputError {
  double error = 0;
  std::string output;
};

/// Adds up QuantizeReport::error over samples.
class ErrorMeter {
 public:
  void add(const NamedTensors& actual, const NamedTensors& expected);
  OutputError worst() const;

 private:
  struct Sums {
    bool is_floating = true;
    /// The squares of the differences, or how many integers differ.
    double differences = 0;
    /// Of the expected values: how many are finite, their mean, and the squares of their distances from it.
    double count = 0;
    double mean = 0;
    double deviations = 0;
    /// All the elements, and those that could not be compared because the shapes differed.
    double elements = 0;
    double unmatched = 0;
  };

  std::map<std::string, Sums> sums_;
};

}  // namespace inferfuse::quantisation
