// shared.moments: the mean and the variance of rows of any length in one pass, as a group or instance norm of
// a large picture needs them. It is shared.reduce, with the combiner of match/moments.h.
#include "match/moments.h"

#include "kernels/portable/kernels.h"
#include "kernels/portable/parts/step_builder.h"
#include "match/row_chain.h"

namespace nnpass::portable {

plan::Answer offer_moments(plan::Site& site) {
  auto moments = match::moments_from(site.graph, site.uses, site.id);
  if (!moments) return plan::Decline{"not a mean that a variance follows"};
  if (!match::suits_any_device(moments->node)) return plan::Decline{"needs float64, or too many buffers"};
  return plan::Offer{.also_covers = {moments->variance},
                     .build = [node = moments->node](plan::Builder& builder) { add_reduce(builder, node); },
                     .work = reduce_work(site, moments->node)};
}

}  // namespace nnpass::portable
