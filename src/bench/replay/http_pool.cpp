#include "bench/replay/http_pool.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <exception>
#include <span>
#include <unordered_map>
#include <utility>

#include <curl/curl.h>
#include <sys/epoll.h>

#include "base/error.hpp"
#include "base/file_descriptor.hpp"

namespace cleave::replay {
namespace {

constexpr long kConnectSeconds = 30;

struct Transfer {
  HttpCall call;
  std::unique_ptr<CURL, void (*)(CURL*)> curl{curl_easy_init(), curl_easy_cleanup};
  std::exception_ptr failure;  // from `on_bytes`; kept here, as it must not unwind through libcurl

  long status() const {
    long code = 0;
    curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }
};

std::size_t on_body(char* data, std::size_t /*one*/, std::size_t count, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  try {
    transfer.call.on_bytes(transfer.status(), {data, count});
    return count;
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
}

}  // namespace

/// Drives libcurl's multi-socket interface with epoll.
class HttpPool::Driver {
 public:
  Driver(Target target, int interrupt_descriptor)
      : target_(std::move(target)), interrupt_descriptor_(interrupt_descriptor) {
    if (!events_.is_open() || !multi_ || !headers_) throw Error("cannot start libcurl");
    watch(interrupt_descriptor, EPOLLIN);
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETFUNCTION, on_socket);
    curl_multi_setopt(multi_.get(), CURLMOPT_SOCKETDATA, this);
    curl_slist_append(headers_.get(), "Expect:");  // else a long prompt waits for a "100 Continue"
    if (!target_.api_key.empty()) {
      curl_slist_append(headers_.get(), ("Authorization: Bearer " + target_.api_key).c_str());
    }
  }

  ~Driver() {
    for (const auto& [curl, transfer] : transfers_) curl_multi_remove_handle(multi_.get(), curl);
  }

  void start(HttpCall call) {
    auto transfer = std::make_unique<Transfer>(Transfer{std::move(call)});
    CURL* const curl = transfer->curl.get();
    if (curl == nullptr) throw Error("cannot start libcurl");
    curl_easy_setopt(curl, CURLOPT_URL, (target_.url.full + transfer->call.path).c_str());
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers_.get());
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "cleave");
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    curl_easy_setopt(curl, CURLOPT_FORBID_REUSE, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::lround(1000 * target_.timeout_seconds));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer.get());
    if (target_.url.is_loopback) curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (const auto& body = transfer->call.body) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body->c_str());
    transfers_.emplace(curl, std::move(transfer));
    curl_multi_add_handle(multi_.get(), curl);
    act(CURL_SOCKET_TIMEOUT, 0);
  }

  void wait(double seconds) {
    long milliseconds = std::lround(std::ceil(1000 * std::clamp(seconds, 0.0, 60.0)));
    if (const long timer = milliseconds_to_timer(); timer >= 0) milliseconds = std::min(milliseconds, timer);
    std::array<epoll_event, 64> events{};
    const int count =
        ::epoll_wait(events_.number(), events.data(), events.size(), static_cast<int>(milliseconds));
    for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
      if (event.data.fd == interrupt_descriptor_) {
        is_interrupted_ = true;
      } else {
        act(event.data.fd, ((event.events & ~EPOLLOUT) != 0 ? CURL_CSELECT_IN : 0) |
                               ((event.events & EPOLLOUT) != 0 ? CURL_CSELECT_OUT : 0));
      }
    }
    if (milliseconds_to_timer() == 0) act(CURL_SOCKET_TIMEOUT, 0);
  }

  int open_calls() const { return static_cast<int>(transfers_.size()); }
  bool is_interrupted() const { return is_interrupted_; }

 private:
  static int on_socket(CURL* /*curl*/, curl_socket_t socket, int wanted, void* context, void* /*own*/) {
    const auto& self = *static_cast<Driver*>(context);
    if (wanted == CURL_POLL_REMOVE) {
      ::epoll_ctl(self.events_.number(), EPOLL_CTL_DEL, socket, nullptr);
    } else {
      self.watch(socket, ((wanted & CURL_POLL_IN) != 0 ? EPOLLIN : 0U) |
                             ((wanted & CURL_POLL_OUT) != 0 ? EPOLLOUT : 0U));
    }
    return 0;
  }

  void watch(int descriptor, std::uint32_t kinds) const {
    epoll_event event{.events = kinds, .data = {.fd = descriptor}};
    if (::epoll_ctl(events_.number(), EPOLL_CTL_MOD, descriptor, &event) != 0) {
      ::epoll_ctl(events_.number(), EPOLL_CTL_ADD, descriptor, &event);
    }
  }

  long milliseconds_to_timer() const {
    long milliseconds = -1;
    curl_multi_timeout(multi_.get(), &milliseconds);
    return milliseconds;
  }

  void act(curl_socket_t socket, int ready_events) {
    int count = 0;
    curl_multi_socket_action(multi_.get(), socket, ready_events, &count);
    while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &count)) {
      finish(message->easy_handle, message->data.result);
    }
  }

  void finish(CURL* curl, CURLcode result) {
    curl_multi_remove_handle(multi_.get(), curl);
    const std::unique_ptr<Transfer> transfer = std::move(transfers_.extract(curl).mapped());
    if (transfer->failure) std::rethrow_exception(transfer->failure);
    transfer->call.on_end(transfer->status(), result == CURLE_OK ? "" : curl_easy_strerror(result));
  }

  Target target_;
  int interrupt_descriptor_;
  bool is_interrupted_ = false;
  FileDescriptor events_{::epoll_create1(EPOLL_CLOEXEC)};
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all};
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{curl_multi_init(), curl_multi_cleanup};
  std::unordered_map<CURL*, std::unique_ptr<Transfer>> transfers_;
};

HttpPool::HttpPool(const Target& target, int interrupt_descriptor)
    : driver_(std::make_unique<Driver>(target, interrupt_descriptor)) {}

HttpPool::~HttpPool() = default;

void HttpPool::start(HttpCall call) { driver_->start(std::move(call)); }

void HttpPool::wait(double seconds) { driver_->wait(seconds); }

int HttpPool::open_calls() const { return driver_->open_calls(); }

bool HttpPool::is_interrupted() const { return driver_->is_interrupted(); }

}  // namespace cleave::replay
