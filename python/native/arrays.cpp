#include <algorithm>
#include <array>

#include "native.h"

namespace nnpass::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct Element {
  Type type;
  Code code;
  uint8_t bits;

  nb::dlpack::dtype in_dlpack() const { return {static_cast<uint8_t>(code), bits, 1}; }
};

constexpr std::array<Element, 13> kElements = {{
    {f32, Code::Float, 32},
    {f16, Code::Float, 16},
    {f64, Code::Float, 64},
    {bf16, Code::Bfloat, 16},
    {boolean, Code::Bool, 8},
    {i8, Code::Int, 8},
    {i16, Code::Int, 16},
    {i32, Code::Int, 32},
    {i64, Code::Int, 64},
    {u8, Code::UInt, 8},
    {u16, Code::UInt, 16},
    {u32, Code::UInt, 32},
    {u64, Code::UInt, 64},
}};

nb::ndarray<nb::array_api> cuda_view(nb::handle self, int device_index) {
  const auto& tensor = nb::cast<const Tensor&>(self);
  const TensorDesc desc = tensor.desc();
  const std::vector<size_t> sizes(desc.sizes.begin(), desc.sizes.end());
  return {reinterpret_cast<void*>(static_cast<uintptr_t>(cuda::pointer(tensor))),
          sizes.size(),
          sizes.data(),
          self,
          desc.strides.data(),
          std::ranges::find(kElements, desc.type, &Element::type)->in_dlpack(),
          nb::device::cuda::value,
          device_index};
}

nb::tuple describe_tensor(const Tensor& self) {
  const TensorDesc desc = self.desc();
  return nb::make_tuple(int{desc.type}, to_tuple(desc.sizes), to_tuple(desc.strides), desc.bytes());
}

}  // namespace

Foreign Foreign::from(nb::handle exported) {
  const bool is_pair = PyTuple_CheckExact(exported.ptr());
  Foreign result;
  if (!nb::try_cast(is_pair ? nb::object(exported[0]) : nb::borrow(exported), result.array, false))
    throw nb::type_error("it is no array of numbers that DLPack can pass");
  const auto element = std::ranges::find(kElements, result.array.dtype(), &Element::in_dlpack);
  if (element == kElements.end()) throw nb::type_error("nnpass does not have this array's element type");
  const size_t rank = result.array.ndim();
  result.desc.type = is_pair ? static_cast<Type>(nb::cast<int>(exported[1])) : element->type;
  result.desc.sizes.assign(result.array.shape_ptr(), result.array.shape_ptr() + rank);
  result.desc.strides.assign(result.array.stride_ptr(), result.array.stride_ptr() + rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (result.desc.sizes[axis] <= 1) result.desc.strides[axis] = 0;
  }
  return result;
}

nb::tuple to_tuple(const Sizes& sizes) {
  nb::list items;
  for (const int64_t size : sizes) items.append(size);
  return nb::tuple(items);
}

void add_arrays(nb::module_& module) {
  using Bytes = nb::ndarray<uint8_t, nb::c_contig, nb::device::cpu>;
  using ConstantBytes = nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>;
  nb::class_<Tensor>(module, "Tensor")
      .def_static(
          "allocate",
          [](const OpenDevice& on, int type, const Sizes& sizes) {
            return on.device.allocate({static_cast<Type>(type), sizes});
          },
          WithoutGil())
      .def("describe", &describe_tensor)
      .def(
          "upload",
          [](const Tensor& self, const ConstantBytes& from) { self.upload(from.data(), from.size()); },
          WithoutGil())
      .def(
          "download", [](const Tensor& self, const Bytes& to) { self.download(to.data(), to.size()); },
          WithoutGil())
      .def("cuda_view", &cuda_view);
}

}  // namespace nnpass::python
