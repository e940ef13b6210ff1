#include "plan/chooser.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "interpreter/cost.h"
#include "ir/shape.h"
#include "match/update.h"
#include "plan/cost.h"
#include "plan/problem.h"
#include "target/profile.h"

namespace nnpass::plan {
namespace {

using Outcome = Candidate::Outcome;

class AskedSite final : public Site {
 public:
  using Settings = std::function<std::optional<int64_t>(const std::string&)>;

  AskedSite(const ir::Graph& graph, const ir::Uses& uses, const Request& request, ir::NodeId id,
            const Layouts& layouts, Settings settings = nullptr)
      : Site(graph, uses, request.target, id, request.allows_tf32 && !graph.nodes[id].needs_float32),
        layouts_(layouts),
        settings_(std::move(settings)) {}

  const Layout* fixed_layout(ir::ValueId value) const override { return layouts_.find(value); }

  int64_t knob(const std::string& name, int64_t usual, std::vector<int64_t> choices) override {
    int64_t value = settings_(name).value_or(usual);
    if (value != usual && std::ranges::find(choices, value) == choices.end()) {
      bad_setting = fmt::format("its knob {} is one of {}, not {}", name, fmt::join(choices, ", "), value);
      value = usual;
    }
    std::erase_if(knobs, [&](const Knob& earlier) { return earlier.name == name; });
    knobs.push_back({name, value, std::move(choices)});
    return value;
  }

  std::vector<Knob> knobs;
  std::string bad_setting;

 private:
  const Layouts& layouts_;
  Settings settings_;
};

std::string reasons_in(const std::vector<Candidate>& candidates) {
  std::string text;
  for (const Candidate& candidate : candidates) {
    text += fmt::format("{}{}: {}", text.empty() ? "" : "; ", candidate.kernel, candidate.reason);
  }
  return text;
}

/// The application's kernels are asked about opaque nodes alone, where one built-in kernel stands for all.
bool is_candidate_for(const Kernel& kernel, const ir::Node& node) {
  const auto* opaque = node.as<ir::Opaque>();
  if (opaque == nullptr)
    return kernel.op.empty() && kernel.is_for_routines == (node.as<ir::Routine>() != nullptr);
  return kernel.op == opaque->op->name || kernel.name == opaque->op->rival;
}

/// Estimates are for a full cache. But only fused attention skips the places that are unused.
bool multiplies_by_cache(const ir::Graph& graph, const ir::Uses& uses, ir::NodeId id) {
  const auto* product = graph.nodes[id].as<ir::MatMul>();
  if (product == nullptr || product->b.element.op() != ir::Op::load) return false;
  const ir::NodeId writer = uses.writer[product->b.element.id()];
  return writer >= 0 && match::as_update(graph, graph.nodes[writer]);
}

double operations_in(const ir::Node& node) {
  if (const auto* reduce = node.as<ir::Reduce>()) return count_of(node.domain) * count_of(reduce->over);
  if (node.as<ir::Routine>() != nullptr) return static_cast<double>(interpreter::work_of(node));
  return std::max(2 * multiply_adds_in(node), count_of(node.domain));
}

}  // namespace

struct Chooser::Question {
  ir::NodeId id;
  std::string problem;
  const TuningEntry* tuned = nullptr;
};

struct Chooser::Reply {
  Outcome outcome;  ///< `chosen` for any offer.
  std::string reason;
  Offer offer;
  std::vector<Knob> knobs;
  double own_seconds = 0;
  double seconds = 0;  ///< With its conversions.
  double saved_seconds = 0;

  /// Without this chain, scratch memory would be out of all proportion to the tensors, as attention's scores
  /// are, or a cache's unused places would be read.
  bool spares_memory = false;

  double marginal_seconds() const { return seconds - saved_seconds; }
  bool is_cheaper_than(const Reply& other) const {
    return spares_memory != other.spares_memory ? spares_memory
                                                : marginal_seconds() < other.marginal_seconds();
  }
};

/// What all kernels said about one node.
struct Chooser::Round {
  Question question;
  std::vector<const Ranked*> order;
  std::vector<Reply> replies;
  std::optional<size_t> first;  ///< The first to make an offer.
  std::optional<size_t> winner;
  std::string ground;
};

std::string describe_node(const ir::Node& node) {
  if (node.names.empty()) return fmt::format("a {} node", kind_of(node));
  return fmt::format("node {} ({})", quote(node.names[0]), kind_of(node));
}

std::vector<ir::NodeId> Choice::nodes() const {
  std::vector<ir::NodeId> all = offer.also_covers;
  all.push_back(node);
  std::ranges::sort(all);
  return all;
}

Chooser::Chooser(const ir::Graph& graph, const Layouts& layouts, const Request& request)
    : graph_(graph),
      layouts_(layouts),
      request_(request),
      schedules_(request.options, request.target),
      uses_(graph),
      uses_without_chains_(uses_),
      covered_(graph.nodes.size()),
      marginal_seconds_(graph.nodes.size()) {
  uses_without_chains_.is_output.assign(graph.values.size(), true);
  for (const Kernel& kernel : request.kernels) {
    const auto changed = request.options.priorities.find(kernel.name);
    const double priority = changed == request.options.priorities.end() ? kernel.priority : changed->second;
    require(!std::isnan(priority), "kernel {}: its priority is NaN", quote(kernel.name));
    require(find(kernel.name) == nullptr, "two kernels are named {}", quote(kernel.name));
    ranking_.push_back({&kernel, priority, kernel.op.empty() && changed == request.options.priorities.end()});
  }
  std::ranges::sort(ranking_, [](const Ranked& a, const Ranked& b) {
    return a.priority != b.priority ? a.priority < b.priority : a.kernel->name < b.kernel->name;
  });
}

const Chooser::Ranked* Chooser::find(const std::string& name) const {
  const auto found = std::ranges::find_if(ranking_, [&](const Ranked& r) { return r.kernel->name == name; });
  return found == ranking_.end() ? nullptr : &*found;
}

Chooser::Reply Chooser::ask(const Question& question, const Ranked& ranked, const ir::Uses& uses) {
  const std::string& name = ranked.kernel->name;
  if (request_.options.disabled_kernels.contains(name)) return {Outcome::disabled, "disabled"};
  if (!is_candidate_for(*ranked.kernel, graph_.nodes[question.id]))
    return {Outcome::declined, "it is for other nodes"};
  if (ranked.kernel->op.empty() && graph_.nodes[question.id].as<ir::Opaque>() != nullptr)
    return {Outcome::chosen};
  if (!request_.failures.empty()) {
    const auto failure = request_.failures.find({question.problem, name});
    if (failure != request_.failures.end()) return {Outcome::failed, failure->second};
  }

  const auto setting = [&](const std::string& knob) -> std::optional<int64_t> {
    if (const auto set = schedules_.knob(graph_.nodes[question.id].names, name, knob)) return set;
    if (question.tuned == nullptr || question.tuned->kernel != name) return std::nullopt;
    const auto found = question.tuned->knobs.find(knob);
    return found == question.tuned->knobs.end() ? std::nullopt : std::optional(found->second);
  };
  AskedSite site(graph_, uses, request_, question.id, layouts_, setting);
  Answer answer = ranked.kernel->offer(site);
  if (auto* decline = std::get_if<Decline>(&answer)) {
    return {Outcome::declined, std::move(decline->reason), {}, std::move(site.knobs)};
  }
  if (!site.bad_setting.empty()) {
    notes_.insert(fmt::format("kernel {} is passed over: {}", quote(name), site.bad_setting));
    return {Outcome::declined, site.bad_setting};
  }
  return {Outcome::chosen, "", std::get<Offer>(std::move(answer)), std::move(site.knobs)};
}

Chooser::Reply Chooser::ask_allowing_chains(const Question& question, const Ranked& ranked) {
  // A node that is asked about once layouts are settled comes after the choices of all the others.
  if (request_.options.chains && !layouts_.are_settled()) {
    Reply reply = ask(question, ranked, uses_);
    if (may_cover(question.id, reply.offer, ranked)) return reply;
  }
  Reply reply = ask(question, ranked, uses_without_chains_);
  if (reply.offer.also_covers.empty()) return reply;
  return {Outcome::declined, "it cannot have the nodes that follow"};
}

bool Chooser::may_cover(ir::NodeId first, const Offer& offer, const Ranked& ranked) {
  if (offer.also_covers.empty()) return true;
  const ir::NodeId last = std::ranges::max(offer.also_covers);
  const auto is_inside = [&](ir::NodeId id) { return std::ranges::count(offer.also_covers, id) != 0; };
  const auto is_needed_early = [&](ir::NodeId id) {
    return std::ranges::any_of(graph_.nodes[id].stores, [&](const ir::Store& store) {
      return std::ranges::any_of(uses_.readers[store.value],
                                 [&](ir::NodeId reader) { return reader < last && !is_inside(reader); });
    });
  };
  // A chain must not hide a node from a kernel that the user put first.
  const auto is_wanted_elsewhere = [&](ir::NodeId id) {
    const std::vector<std::string> pins = schedules_.pins(graph_.nodes[id].names);
    return std::ranges::any_of(ranking_, [&](const Ranked& other) {
      const bool is_raised = other.priority < ranked.priority && other.priority < other.kernel->priority;
      const bool is_pinned = std::ranges::count(pins, other.kernel->name) != 0;
      return &other != &ranked && (is_raised || is_pinned) &&
             ask({id}, other, uses_).outcome == Outcome::chosen;
    });
  };
  const auto is_misread = [&](ir::NodeId id) {
    const bool is_copy = uses_.writer[graph_.nodes[id].stores[0].value] != id;
    return is_copy || (!offer.takes_updates && match::as_update(graph_, graph_.nodes[id]));
  };
  if (is_needed_early(first) || is_misread(first)) return false;
  return std::ranges::none_of(offer.also_covers, [&](ir::NodeId id) {
    NNPASS_ASSERT(id > first);
    return covered_[id] || !has_definition(graph_.nodes[id]) || is_needed_early(id) || is_misread(id) ||
           is_wanted_elsewhere(id);
  });
}

const TuningEntry* Chooser::usable_entry(const Question& question) {
  const TuningEntry* entry = schedules_.tuned(question.problem);
  if (entry == nullptr) return nullptr;
  const Ranked* ranked = find(entry->kernel);
  std::string reason = "there is no such kernel";
  if (ranked != nullptr && version_of(*ranked->kernel) != entry->kernel_version) {
    reason = "the kernel has changed since";
  } else if (ranked != nullptr) {
    const Reply reply = ask_allowing_chains({question.id, question.problem, entry}, *ranked);
    if (reply.outcome == Outcome::chosen) {
      schedules_.note_applied_tuning();
      return entry;
    }
    reason = reply.reason;
  }
  notes_.insert(fmt::format("the tuning entry for {} ({}) is skipped: {}", entry->problem,
                            quote(entry->kernel), reason));
  return nullptr;
}

std::vector<const Chooser::Ranked*> Chooser::asking_order(const ir::Node& node,
                                                          const std::vector<std::string>& preferred) const {
  std::vector<const Ranked*> order;
  const auto add = [&](const Ranked* ranked) {
    if (ranked == nullptr || !is_candidate_for(*ranked->kernel, node)) return;
    if (std::ranges::count(order, ranked) == 0) order.push_back(ranked);
  };
  for (const std::string& name : preferred) add(find(name));
  for (const Ranked& ranked : ranking_) add(&ranked);
  return order;
}

void Chooser::report_tie(ir::NodeId id, const Ranked& winner, const Ranked& loser) {
  if (!ties_.emplace(winner.kernel, loser.kernel).second) return;
  const std::string tie =
      fmt::format("kernels {} and {} both apply to {} at priority {}", quote(winner.kernel->name),
                  quote(loser.kernel->name), describe_node(graph_.nodes[id]), winner.priority);
  require(!request_.options.strict, "{}; pin one or change its priority", tie);
  notes_.insert(tie + "; the first wins by its name");
}

Choice Chooser::accept(const Question& question, const Ranked& ranked, Reply reply) {
  Choice choice = {question.id, std::move(reply.offer)};
  choice.step = {.kernel = ranked.kernel->name,
                 .knobs = std::move(reply.knobs),
                 .problem = question.problem,
                 .seconds = reply.own_seconds};
  for (const ir::NodeId id : choice.nodes()) {
    const std::vector<std::string>& names = graph_.nodes[id].names;
    choice.step.nodes.insert(choice.step.nodes.end(), names.begin(), names.end());
    choice.step.operations += operations_in(graph_.nodes[id]);
  }
  const bool is_tuned = question.tuned != nullptr && question.tuned->kernel == ranked.kernel->name;
  choice.max_registers =
      schedules_.max_registers(choice.step.nodes).value_or(is_tuned ? question.tuned->max_registers : 0);
  return choice;
}

void Chooser::add_estimate(ir::NodeId id, const Ranked& ranked, Reply& reply) {
  Offer& offer = reply.offer;
  constexpr double kMostScratchGrowth = 16;
  constexpr double kHarmlessBytes = 64 << 20;
  const double bytes_on_chip = add_work_of_nodes(graph_, uses_, id, request_.target, offer);
  reply.spares_memory = bytes_on_chip > std::max(kMostScratchGrowth * offer.work.bytes, kHarmlessBytes) ||
                        std::ranges::any_of(offer.also_covers, [&](ir::NodeId later) {
                          return multiplies_by_cache(graph_, uses_, later);
                        });
  reply.seconds = reply.own_seconds = Prices(request_.target, ranked.kernel->name).seconds_for(offer.work);
  for (const double bytes : offer.conversions) reply.seconds += seconds_to_convert(bytes, request_.target);
  const double handover = profile_of(request_.target).at("handover_us") * 1e-6;
  for (const ir::NodeId later : offer.also_covers) reply.saved_seconds += marginal_seconds(later) + handover;
}

/// What the cheapest cover of this node and those after it costs beyond that of those alone. Along a path of
/// nodes, taking the least of these at each one gives the cheapest cover of all.
double Chooser::marginal_seconds(ir::NodeId id) {
  // Chains that overlap without end would take as deep a recursion.
  constexpr int kDeepestLookahead = 24;
  // A chain is worth any price if nothing else takes the node.
  constexpr double kForbidding = 1e6;
  if (marginal_seconds_[id]) return *marginal_seconds_[id];
  if (lookahead_depth_ == kDeepestLookahead) {
    // An offer covers only later nodes, so from the last one back each finds what it needs already known.
    lookahead_depth_ = 0;
    for (auto later = static_cast<ir::NodeId>(graph_.nodes.size()) - 1; later >= id; --later)
      marginal_seconds(later);
    lookahead_depth_ = kDeepestLookahead;
    return marginal_seconds(id);
  }
  // The node may never be asked about in earnest.
  std::set<std::string> notes = std::exchange(notes_, {});
  ++lookahead_depth_;
  const Round round = ask_all(id);
  --lookahead_depth_;
  notes_ = std::move(notes);
  return marginal_seconds_[id].emplace(round.winner ? round.replies[*round.winner].marginal_seconds()
                                                    : kForbidding);
}

Chooser::Round Chooser::ask_all(ir::NodeId id) {
  const ir::Node& node = graph_.nodes[id];
  Round round = {{id, problem_key(AskedSite(graph_, uses_, request_, id, layouts_))}};
  round.question.tuned = usable_entry(round.question);
  std::vector<std::string> preferred = schedules_.pins(node.names);
  const auto pins = std::ssize(preferred);
  if (round.question.tuned != nullptr) preferred.push_back(round.question.tuned->kernel);

  round.order = asking_order(node, preferred);
  std::optional<size_t> cheapest;
  for (const Ranked* ranked : round.order) {
    Reply& reply = round.replies.emplace_back(ask_allowing_chains(round.question, *ranked));
    if (reply.outcome != Outcome::chosen) continue;
    add_estimate(id, *ranked, reply);
    if (!round.first) round.first = round.replies.size() - 1;
    const bool is_cheaper = !cheapest || reply.is_cheaper_than(round.replies[*cheapest]);
    if (ranked->competes_on_cost && is_cheaper) cheapest = round.replies.size() - 1;
  }
  if (!round.first) return round;

  const Ranked& first = *round.order[*round.first];
  const auto place = std::ranges::find(preferred, first.kernel->name) - preferred.begin();
  round.ground = place < pins ? "pin" : place < std::ssize(preferred) ? "tuning entry" : "priority";
  round.winner = round.ground == "priority" && first.competes_on_cost ? cheapest : round.first;
  return round;
}

Choice Chooser::choose(ir::NodeId id) {
  const size_t values = graph_.values.size();
  uses_without_chains_.writer.resize(values, -1);
  uses_without_chains_.readers.resize(values);
  uses_without_chains_.is_output.resize(values, true);

  const ir::Node& node = graph_.nodes[id];
  Round round = ask_all(id);
  std::vector<Candidate> candidates;
  const bool is_by_cost = round.ground == "priority" && round.order[*round.first]->competes_on_cost;
  bool has_only_cost_decided = is_by_cost;
  for (size_t i = 0; i < round.order.size(); ++i) {
    const Ranked& ranked = *round.order[i];
    const std::string& name = ranked.kernel->name;
    const Reply& reply = round.replies[i];
    Candidate& candidate =
        candidates.emplace_back(Candidate{name, ranked.priority, reply.outcome, reply.reason, reply.knobs});
    if (reply.outcome != Outcome::chosen) {
      if (reply.outcome == Outcome::failed || schedules_.is_pinned_by_name(node.names, name)) {
        notes_.insert(fmt::format("kernel {} is passed over for {}: {}", quote(name), describe_node(node),
                                  reply.reason));
      }
      continue;
    }
    // Of an opaque node's work, only the tensors' bytes are known.
    if (node.as<ir::Opaque>() == nullptr) {
      candidate.nodes = 1 + static_cast<int>(reply.offer.also_covers.size());
      candidate.work = reply.offer.work;
      candidate.seconds = reply.seconds;
      candidate.saved_seconds = reply.saved_seconds;
    }
    if (i == round.winner) continue;

    const Ranked& first = *round.order[*round.first];
    const bool lost_on_cost = is_by_cost && ranked.competes_on_cost;
    const bool is_tie = round.ground == "priority" && !lost_on_cost && ranked.priority == first.priority;
    if (is_tie) report_tie(id, first, ranked);
    has_only_cost_decided = has_only_cost_decided && lost_on_cost;
    candidate.outcome = Outcome::outranked;
    const char* cost = round.replies[*round.winner].spares_memory == reply.spares_memory ? "cost" : "memory";
    candidate.reason = "lost by " + (is_tie ? "name" : lost_on_cost ? cost : round.ground);
  }
  if (!round.winner) {
    fail(Fault::unsupported, "{}: no {} kernel takes it ({})", describe_node(node),
         to_string(request_.target.api),
         candidates.empty() ? "there is none for its operator" : reasons_in(candidates));
  }
  candidates[*round.winner].reason =
      has_only_cost_decided || round.winner != round.first ? "cost" : round.ground;
  Choice choice =
      accept(round.question, *round.order[*round.winner], std::move(round.replies[*round.winner]));
  for (const ir::NodeId later : choice.offer.also_covers) covered_[later] = true;
  choice.step.candidates = std::move(candidates);
  return choice;
}

std::vector<std::string> Chooser::notes() const {
  std::vector<std::string> lines = schedules_.idle_settings(request_.kernels);
  lines.insert(lines.end(), notes_.begin(), notes_.end());
  return lines;
}

}  // namespace nnpass::plan
