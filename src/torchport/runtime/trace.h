// The record behind `--trace`: see Note [The ledger]. Each function does nothing unless `enabled` is set.
#pragma once

#include <atomic>
#include <string>

#include "runtime/site.h"
#include "runtime/stream.h"

namespace tp::trace {

extern std::atomic<bool> enabled;
extern bool counts_waits;  // by line, in the ledger, with or without a trace

int64_t now();  // nanoseconds on a clock that all processes share

struct Span {
  int64_t start = enabled ? now() : 0;
};

void launch(const Span&, const Stream&, const char* op, Site);
void host_wait(const Span&, const char* caller, int slot);
int64_t record(const Stream&);  // returns an id to wait for
void wait(const Stream&, int64_t recorded);
void memory(int device, int64_t allocated, int64_t reserved);
void finding(const std::string& json, int slot);

void name_file(int index, const std::string& name);
void restart();  // in a new ledger, where no stream or file has been named

}  // namespace tp::trace
