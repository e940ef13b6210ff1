#include "plugin.h"

nnpass_status nnpass_plugin_register(nnpass_options* options) {
  const nnpass_status status = add_convolutions(options);
  return status != NNPASS_OK ? status : add_soft_shrink(options);
}
