#pragma once

#include "api/handles.h"

namespace nnpass::api {

nnpass_graph graph_of(ops::Model model);

}  // namespace nnpass::api
