#include "runtime/ledger.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <system_error>

#include "runtime/device.h"

namespace tp::ledger {
namespace {

// Laid out as report/ledger.py reads it.
struct Page {
  static constexpr size_t kCounterBytes = 1 << 19, kTraceBytes = 1 << 18;
  char counters[kCounterBytes];  // each is a count, and then a name that zeros pad to 8 bytes
  std::atomic<uint64_t> trace_size;
  char trace[kTraceBytes];  // records that end with a zero
};

Page* map_page(Page* address, int file) {
  const int flags = (address ? MAP_FIXED : 0) | (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
  void* page = mmap(address, sizeof(Page), PROT_READ | PROT_WRITE, flags, file, 0);
  if (page == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return static_cast<Page*>(page);
}

struct Book {
  Page* const page = map_page(nullptr, -1);
  std::map<std::string, size_t> offsets;
  size_t counters_size = 0;
  std::string address, request;

  std::atomic<int64_t>& count_at(size_t offset) const {
    return *reinterpret_cast<std::atomic<int64_t>*>(page->counters + offset);
  }
  void write_name(const std::string& name, size_t offset) const {
    name.copy(page->counters + offset + sizeof(int64_t), name.size());
  }
};

Book& book() {
  static auto* const only = new Book;
  return *only;
}

// As report/channel.py asks.
bool ask_for_room() {
  const std::string& request = book().request;
  sockaddr_un peer{AF_UNIX};
  const size_t length =
      offsetof(sockaddr_un, sun_path) + book().address.copy(peer.sun_path, sizeof peer.sun_path);
  const int link = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  if (link < 0) return false;
  char answer;
  const bool answered = TEMP_FAILURE_RETRY(connect(link, reinterpret_cast<sockaddr*>(&peer), length)) == 0 &&
                        TEMP_FAILURE_RETRY(send(link, request.data(), request.size(), MSG_NOSIGNAL)) > 0 &&
                        TEMP_FAILURE_RETRY(recv(link, &answer, 1, 0)) > 0;
  close(link);
  return answered;
}

}  // namespace

std::atomic<int64_t>& counter(const std::string& name) {
  Book& all = book();
  if (const auto found = all.offsets.find(name); found != all.offsets.end())
    return all.count_at(found->second);
  const size_t offset = all.counters_size, end = offset + sizeof(int64_t) + (name.size() / 8 + 1) * 8;
  if (end > Page::kCounterBytes) throw std::length_error("torchport has no room to count " + name);
  all.counters_size = end;
  all.offsets[name] = offset;
  all.write_name(name, offset);
  return all.count_at(offset);
}

std::map<std::string, int64_t> counts() {
  Lock lock;
  std::map<std::string, int64_t> all;
  for (const auto& [name, offset] : book().offsets)
    if (!name.starts_with("wait ")) all[name] = book().count_at(offset);
  return all;
}

bool has_room() { return book().counters_size < Page::kCounterBytes / 2; }

void append_to_trace(std::string_view record) {
  Page& page = *book().page;
  const auto fits = [&] { return page.trace_size + record.size() < Page::kTraceBytes; };
  if (!fits() && !ask_for_room()) {
    counter("lost")++;
    page.trace_size = 0;  // or a process that outlives the run would ask at every record
  }
  if (!fits()) return void(counter("lost")++);
  char* place = page.trace + page.trace_size;
  place[record.copy(place, record.size())] = 0;
  page.trace_size += record.size() + 1;
}

void move_to(int file, std::string address, std::string request) {
  Lock lock;
  Book& all = book();
  map_page(all.page, file);
  for (const auto& [name, offset] : all.offsets) all.write_name(name, offset);
  all.address = std::move(address);
  all.request = std::move(request);
}

}  // namespace tp::ledger
