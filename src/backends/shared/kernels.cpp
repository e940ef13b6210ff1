#include "backends/shared/kernels.h"

namespace nnpass::backends::shared {

std::vector<plan::Kernel> kernels() {
  return {
      {"shared.separable", plan::priority::kShared - 2, offer_separable},
      {"shared.matrix_product", plan::priority::kShared - 1, offer_matrix_product},
      {"shared.tiled_product", plan::priority::kShared, offer_tiled_product},
      {"shared.map", plan::priority::kLastResort, offer_map},
      {"shared.reduce", plan::priority::kLastResort, offer_reduce},
  };
}

}  // namespace nnpass::backends::shared
