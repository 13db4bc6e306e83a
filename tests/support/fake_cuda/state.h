// What the stand-in's libraries share. "Device" memory is host memory, and all work is done by the
// time the call that queued it returns.
#pragma once

#include <cstddef>
#include <string>

// A value that a test has set through control.py.
long long setting(const std::string& name, long long otherwise = 0);

// Adds a call to the trace. Returns the status that a test wants from it, which is usually 0.
int enter(const char* function, const std::string& details = "");

#define ENTER(...) \
  if (int status = enter(__func__, std::string(__VA_ARGS__))) return status

int current_device();

// Whether these bytes lie within one allocation on the current device.
bool on_current_device(const void* start, std::size_t size);

// Runs some blocks of a kernel's g++ build, given the addresses of its arguments.
using Launcher = void (*)(unsigned first, unsigned end, unsigned threads, void** arguments);

void register_kernel(void* kernel, Launcher launcher);
