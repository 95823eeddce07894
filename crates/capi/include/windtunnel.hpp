// Windtunnel's runtime for C++17: ownership and exceptions over windtunnel.h, which explains each call.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "windtunnel.h"

namespace windtunnel {

struct Error : std::runtime_error {
  Error(WtStatus status, const std::string& message) : std::runtime_error(message), status(status) {}
  WtStatus status;
};

class Runtime {
public:
  // With no ranks, the client drives all.
  Runtime(const std::vector<std::string>& arguments, WtLevel level, const std::vector<uint32_t>& ranks = {})
  {
    std::vector<const char*> words;
    for (const std::string& argument : arguments)
      words.push_back(argument.c_str());
    WtRuntime* opened = nullptr;
    check(wt_open(words.data(), words.size(), level, ranks.empty() ? nullptr : ranks.data(), ranks.size(), &opened));
    runtime.reset(opened);
  }

  uint32_t devices() const { return wt_devices(runtime.get()); }

  // Null past the last.
  const WtRoute* route(size_t index) const { return wt_route(runtime.get(), index); }

  std::vector<double> link_bandwidths() const
  {
    std::vector<double> all;
    while (double bandwidth = wt_link_bandwidth(runtime.get(), all.size()))
      all.push_back(bandwidth);
    return all;
  }

  // Valid until the next call. Null until another action is completed.
  const WtAction* next()
  {
    const WtAction* action = nullptr;
    check(wt_next(runtime.get(), &action));
    return action;
  }

  void complete(uint64_t id, double time_s) { check(wt_complete(runtime.get(), id, time_s)); }

  // The result, as JSON.
  std::string finish()
  {
    const char* json = nullptr;
    check(wt_finish(runtime.get(), &json));
    return json;
  }

private:
  static void check(WtStatus status)
  {
    if (status != WT_OK)
      throw Error(status, wt_last_error());
  }

  std::unique_ptr<WtRuntime, decltype(&wt_close)> runtime{nullptr, wt_close};
};

} // namespace windtunnel
