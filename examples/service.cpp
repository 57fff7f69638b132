// A service's core: one shared model, a queue of requests, and workers with a context each.
//   service models/digits.onnx
#include <inferfuse/model.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <future>
#include <iostream>
#include <mutex>
#include <queue>
#include <thread>

namespace {

using Image = std::array<float, 64>;

class DigitService {
 public:
  DigitService(const inferfuse::Model& model, int workers) {
    for (int i = 0; i < workers; ++i) {
      // Warming up here keeps compiling out of the first request.
      inferfuse::Context context(model);
      context.warm_up({{1, 1, 8, 8}});
      workers_.emplace_back(
          [this, own = std::move(context)](const std::stop_token& stop) mutable { serve(own, stop); });
    }
  }

  /// An error reaches only the request that met it, through its future.
  std::future<int> submit(const Image& image) {
    Request request([image](inferfuse::Context& context) { return classify(context, image); });
    std::future<int> answer = request.get_future();
    const std::scoped_lock lock(mutex_);
    requests_.push(std::move(request));
    arrival_.notify_one();
    return answer;
  }

 private:
  using Request = std::packaged_task<int(inferfuse::Context&)>;

  static int classify(inferfuse::Context& context, const Image& image) {
    constexpr auto float32 = inferfuse::DataType::float32;
    std::array<float, 10> probabilities{};
    context.run({{float32, {1, 1, 8, 8}, image.data()}}, {{float32, {1, 10}, probabilities.data()}});
    return static_cast<int>(std::ranges::max_element(probabilities) - probabilities.begin());
  }

  void serve(inferfuse::Context& context, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (arrival_.wait(lock, stop, [&] { return !requests_.empty(); })) {
      Request request = std::move(requests_.front());
      requests_.pop();
      lock.unlock();
      request(context);
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any arrival_;
  std::queue<Request> requests_;
  /// Last, so that the workers end before the queue does.
  std::vector<std::jthread> workers_;
};

Image draw(std::string_view pixels) {
  Image image{};
  std::ranges::transform(pixels, image.begin(), [](char pixel) { return pixel == '#' ? 255.0F : 0.0F; });
  return image;
}

}  // namespace

int main(int count, char** words) try {
  if (count != 2) throw std::runtime_error("usage: service models/digits.onnx");
  inferfuse::Options options;
  // The workers already use every core.
  options.threads = 1;
  options.log = [](inferfuse::LogLevel level, std::string_view message) {
    if (level != inferfuse::LogLevel::debug) std::cerr << std::string(message) + '\n';
  };
  const inferfuse::Model model(words[1], options);
  DigitService service(model, 4);

  const std::array images{draw("...##.....####....#..#....#..#....#..#....#..#....####.....##..."),
                          draw("...##......##......##......##......##......##......##......##...")};
  std::vector<std::future<int>> answers(1000);
  for (std::size_t i = 0; i < answers.size(); ++i) answers[i] = service.submit(images.at(i % 2));
  std::map<int, int> counts;
  for (std::future<int>& answer : answers) ++counts[answer.get()];
  for (const auto& [digit, times] : counts) std::cout << "digit " << digit << ": " << times << " requests\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
