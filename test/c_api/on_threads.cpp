#include "on_threads.h"

#include <atomic>
#include <cstdio>
#include <latch>
#include <string_view>
#include <thread>
#include <vector>

int run_on_threads(int (*tests)(), int argc, char** argv) {
  if (argc > 2 || (argc == 2 && std::string_view(argv[1]) != "--eight-threads")) {
    std::fprintf(stderr, "usage: %s [--eight-threads]\n", argv[0]);
    return 2;
  }
  std::vector<std::thread> threads(argc == 2 ? 8 : 1);
  std::latch start(std::ssize(threads));
  std::atomic<int> failures = 0;
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      start.arrive_and_wait();
      failures += tests();
    });
  }
  for (std::thread& thread : threads) thread.join();
  std::printf("%d failures\n", failures.load());
  return failures != 0 ? 1 : 0;
}
