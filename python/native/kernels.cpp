// Options, and the custom kernels and operators that they carry.
#include <span>

#include "native.h"

namespace nnpass::python {
namespace {

/// It lasts for one call, and Python may keep it longer.
struct Site {
  const nnpass_site* site;

  const nnpass_site& get() const {
    if (site == nullptr)
      throw nb::value_error("a site can be used only during the call that it was given to");
    return *site;
  }
};

nb::object spec_of(const nnpass_tensor_desc* desc) {
  if (desc == nullptr) return nb::none();
  return nb::make_tuple(desc->type, to_tuple(TensorDesc::from_c(*desc).sizes));
}

nb::list specs_of(const nnpass_tensor_desc* const* descs, size_t count) {
  nb::list specs;
  for (size_t i = 0; descs != nullptr && i < count; ++i) specs.append(spec_of(descs[i]));
  return specs;
}

template <class T>
nb::list elements_of(const nnpass_attribute& attribute) {
  nb::list elements;
  for (const T element : std::span(static_cast<const T*>(attribute.data), attribute.count))
    elements.append(element);
  return elements;
}

nb::object value_of(const nnpass_attribute& attribute) {
  switch (attribute.kind) {
    case NNPASS_ATTRIBUTE_FLOAT: return nb::cast(*static_cast<const float*>(attribute.data));
    case NNPASS_ATTRIBUTE_INT: return nb::cast(*static_cast<const int64_t*>(attribute.data));
    case NNPASS_ATTRIBUTE_STRING: return nb::str(static_cast<const char*>(attribute.data));
    case NNPASS_ATTRIBUTE_FLOATS: return elements_of<float>(attribute);
    case NNPASS_ATTRIBUTE_INTS: return elements_of<int64_t>(attribute);
    case NNPASS_ATTRIBUTE_STRINGS: return elements_of<const char*>(attribute);
    default: return nb::make_tuple(spec_of(attribute.tensor), nb::bytes(attribute.data, attribute.count));
  }
}

nb::tuple describe_site(const Site& self) {
  const nnpass_site& site = self.get();
  const nnpass_node& node = *site.node;
  nb::dict attributes;
  const auto* next = reinterpret_cast<const std::byte*>(node.attributes);
  for (size_t i = 0; i < node.attribute_count; ++i) {
    const auto& attribute = *reinterpret_cast<const nnpass_attribute*>(next);
    attributes[attribute.name] = value_of(attribute);
    next += attribute.struct_size;
  }
  return nb::make_tuple(
      attributes, specs_of(site.inputs, node.input_count), specs_of(site.outputs, node.output_count),
      site.architecture != nullptr ? site.architecture : "", site.processors, site.has_tensor_cores != 0,
      site.subgroup_size, site.max_shared_bytes, site.allows_tf32 != 0, site.is_chosen != 0);
}

nb::object constant_of(const Site& self, size_t index) {
  const nnpass_site& site = self.get();
  if (index >= site.node->input_count || site.constants == nullptr || site.constants[index] == nullptr)
    return nb::none();
  return nb::bytes(site.constants[index], TensorDesc::from_c(*site.inputs[index]).bytes());
}

template <class T>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

template <class T>
void fill_triple(nb::handle launch, const char* name, T* triple) {
  const auto given = field<Sizes>(launch, name);
  if (given.size() > 3) throw nb::value_error("a grid, a workgroup and a cluster have at most three sizes");
  for (size_t i = 0; i < given.size(); ++i) triple[i] = static_cast<T>(given[i]);
}

void add_launch(const Site& self, nb::handle given, uintptr_t function, const nb::bytes& code) {
  std::deque<std::vector<int32_t>> orders;
  std::vector<nnpass_buffer> buffers;
  for (const nb::handle buffer : given.attr("buffers")) {
    auto& order = orders.emplace_back();
    for (const int64_t axis : field<Sizes>(buffer, "order")) order.push_back(static_cast<int32_t>(axis));
    const auto content = field<nb::bytes>(buffer, "content");
    buffers.push_back({sizeof(nnpass_buffer), field<int>(buffer, "role"), field<int>(buffer, "index"),
                       order.empty() ? nullptr : order.data(), field<int64_t>(buffer, "block"),
                       field<size_t>(buffer, "size"), content.size() > 0 ? content.data() : nullptr});
  }
  const auto entry = field<std::string>(given, "entry");
  auto launch = detail::sized<nnpass_launch>();
  launch.buffers = buffers.data();
  launch.buffer_count = buffers.size();
  launch.function = reinterpret_cast<nnpass_cpu_function>(function);
  launch.code = code.size() > 0 ? code.data() : nullptr;
  launch.code_bytes = code.size();
  launch.entry = entry.c_str();
  fill_triple(given, "grid", launch.grid);
  fill_triple(given, "workgroup", launch.workgroup);
  fill_triple(given, "cluster", launch.cluster);
  launch.dynamic_shared_bytes = field<int>(given, "dynamic_shared_bytes");
  launch.starts_early = field<bool>(given, "starts_early") ? 1 : 0;
  launch.store_count = field<int>(given, "store_count");
  launch.store_axis = field<int>(given, "store_axis");
  detail::check(nnpass_site_add_launch(&self.get(), &launch));
}

void set_output(const Site& self, size_t index, int type, const Sizes& sizes) {
  const TensorDesc desc = {static_cast<Type>(type), sizes};
  const nnpass_tensor_desc c_desc = desc.to_c();
  detail::check(nnpass_site_set_output(&self.get(), index, &c_desc));
}

/// The package catches what the user's function raises.
const char* ask_python(void* user, const nnpass_site* site) {
  const nb::gil_scoped_acquire acquired;
  auto& callback = *static_cast<Callback*>(user);
  try {
    const nb::object given = nb::cast(Site{site});
    const nb::object answer = callback.function(given);
    nb::cast<Site&>(given).site = nullptr;
    return answer.is_none() ? nullptr : callback.answers.insert(nb::cast<std::string>(answer)).first->c_str();
  } catch (const std::exception&) {
    return "its Python function failed";
  }
}

void add_kernel(Options& self, nb::handle given, nb::handle offer) {
  const auto text = [&](const char* name) { return field<const char*>(given, name); };
  const nnpass_kernel kernel = {.struct_size = sizeof(nnpass_kernel),
                                .name = text("name"),
                                .api = text("api"),
                                .op_type = text("op_type"),
                                .domain = text("domain"),
                                .priority = field<double>(given, "priority"),
                                .offer = ask_python,
                                .user = &self.callbacks.emplace_back(Callback{offer}),
                                .version = text("version"),
                                .takes_epilogue = field<bool>(given, "takes_epilogue") ? 1 : 0};
  detail::check(nnpass_options_add_kernel(self.handle.get(), &kernel));
}

void add_operator(Options& self, const std::string& domain, const std::string& op_type,
                  nb::handle shape_rule) {
  const nnpass_operator op = {sizeof(nnpass_operator), op_type.c_str(), domain.c_str(), ask_python,
                              &self.callbacks.emplace_back(Callback{shape_rule})};
  detail::check(nnpass_options_add_operator(self.handle.get(), &op));
}

}  // namespace

void add_kernels(nb::module_& module) {
  nb::class_<Site>(module, "Site")
      .def("describe", &describe_site)
      .def("constant", &constant_of)
      .def("knob",
           [](const Site& self, const std::string& name, int64_t usual, const Sizes& choices) {
             return nnpass_site_knob(&self.get(), name.c_str(), usual, choices.data(), choices.size());
           })
      .def("add_launch", &add_launch)
      .def("set_output", &set_output);
  nb::class_<Options>(module, "Options")
      .def("__init__",
           [](Options* self, const Settings& settings) { new (self) Options{detail::options(settings)}; })
      .def("add_kernel", &add_kernel)
      .def("add_operator", &add_operator);
}

}  // namespace nnpass::python
