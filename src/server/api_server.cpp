#include "server/api_server.hpp"

#include <thread>
#include <utility>

#include "server/api.hpp"
#include "server/http.hpp"

namespace cleave::server {

struct ApiServer::Parts {
  Parts(const ServerOptions& options, const ServedModel& model, Engine& engine)
      : api(model, engine, options),
        http(options.host, options.port,
             {.serve = [this](HttpRequest request,
                              const auto& reply) { api.serve(std::move(request), reply); },
              .refuse = [this](int status, const std::string& cause) { return api.refusal({status, cause}); },
              .after_burst = [this] { api.return_memory(); }}) {}

  Api api;
  HttpServer http;
};

ApiServer::ApiServer(const ServerOptions& options, const ServedModel& model, Engine& engine)
    : parts_(std::make_unique<Parts>(options, model, engine)) {}

// The connections outlast this, to carry the last responses.
ApiServer::~ApiServer() { parts_->api.stop(); }

void ApiServer::drain(const std::atomic<bool>& is_hurried) {
  parts_->api.stop();
  while (!is_hurried && parts_->http.is_sending()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

int ApiServer::port() const { return parts_->http.port(); }

std::string ApiServer::url() const { return parts_->http.url(); }

}  // namespace cleave::server
