// Note [The ledger]
// A process may end at any instruction, so its counts and the newest part of its trace are kept in
// memory that the run's collector can read afterwards. report/ledger.py is the reading side.
#pragma once

#include <atomic>
#include <map>
#include <string>
#include <string_view>

namespace tp::ledger {

// A count only grows, so the collector finds all of it whenever the process ends.
// Hold the lock, unless the library is still being loaded.
std::atomic<int64_t>& counter(const std::string& name);
std::map<std::string, int64_t> counts();  // but for the waits, whose names need not be UTF-8
bool has_room();                          // for counters that may be many

// Hold the lock. When there is no room, this waits until the collector has made some.
void append_to_trace(std::string_view record);

// Starts from nothing in `file`, or in private memory if that is -1. To have the trace emptied,
// `request` is sent to the socket at `address`.
void move_to(int file, std::string address, std::string request);

}  // namespace tp::ledger
