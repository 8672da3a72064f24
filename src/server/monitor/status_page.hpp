#pragma once

#include "server/http.hpp"

namespace cleave::server {

/// The page in page/, with a policy that lets it run its own code and reach its own server, and nothing else.
HttpResponse status_page();

}  // namespace cleave::server
