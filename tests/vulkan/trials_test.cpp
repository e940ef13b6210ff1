// The trials that Direct3D runs on a new device, on one that is known to be right.
#include "devices/common/trials.h"

#include "vulkan/support.h"

namespace nnpass::vulkan_test {
namespace {

class Trials : public OnVulkan {};
class MatrixTrials : public OnMatrices {};

TEST_F(Trials, Pass) {
  runtime::Device& device = *vulkan->device;
  EXPECT_NO_THROW(devices::try_integers(device, device.target()));
  EXPECT_NO_THROW(devices::try_subgroups(device, device.target()));
  EXPECT_NO_THROW(devices::try_rounding(device, device.target()));
}

TEST_F(MatrixTrials, Pass) {
  runtime::Device& device = *vulkan->device;
  for (const Target::MatrixTile& tile : {device.target().matrix_tile, device.target().byte_tile}) {
    if (tile.rows == 0) continue;
    EXPECT_NO_THROW(devices::try_matrices(device, device.target(), tile));
  }
}

}  // namespace
}  // namespace nnpass::vulkan_test
