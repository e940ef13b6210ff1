// A call of dxcompiler.dll. MinGW has no dxcapi.h, so the few methods that it takes are declared here.
#pragma once

#include <unknwn.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace nnpass::devices::dxc_library {

/// The type of its export DxcCreateInstance.
using CreateInstance = HRESULT(WINAPI*)(const GUID& kind, const GUID& interface_id, void** object);

struct Text {
  const void* data;
  SIZE_T bytes;
  UINT code_page;
};

// These have the methods of IDxcBlob, IDxcOperationResult, IDxcCompiler3 and IDxcUtils, in their order.
struct Blob : IUnknown {
  virtual void* WINAPI data() = 0;
  virtual SIZE_T WINAPI bytes() = 0;
};
struct Outcome : IUnknown {
  virtual HRESULT WINAPI status(HRESULT* status) = 0;
  virtual HRESULT WINAPI code(Blob** code) = 0;
  virtual HRESULT WINAPI messages(Blob** messages) = 0;
};
struct Compiler : IUnknown {
  virtual HRESULT WINAPI compile(const Text* source, const wchar_t** arguments, UINT32 count,
                                 IUnknown* includer, const GUID& outcome_id, void** outcome) = 0;
};
struct Utilities : IUnknown {
  virtual void WINAPI unused1() = 0;
  virtual void WINAPI unused2() = 0;
  virtual void WINAPI unused3() = 0;
  virtual void WINAPI unused4() = 0;
  virtual void WINAPI unused5() = 0;
  virtual void WINAPI unused6() = 0;
  virtual HRESULT WINAPI make_includer(IUnknown** includer) = 0;
};

inline constexpr GUID kCompiler = {
    0x73e22d93, 0xe6ce, 0x47f3, {0xb5, 0xbf, 0xf0, 0x66, 0x4f, 0x39, 0xc1, 0xb0}};
inline constexpr GUID kCompilerId = {
    0x228b4687, 0x5a6a, 0x4730, {0x90, 0x0c, 0x97, 0x02, 0xb2, 0x20, 0x3f, 0x54}};
inline constexpr GUID kUtilities = {
    0x6245d6af, 0x66e0, 0x48fd, {0x80, 0xb4, 0x4d, 0x27, 0x17, 0x96, 0x74, 0x8c}};
inline constexpr GUID kUtilitiesId = {
    0x4605c4cb, 0x2019, 0x492a, {0xad, 0xa4, 0x65, 0xf2, 0x0b, 0xb7, 0xd6, 0x7f}};
inline constexpr GUID kOutcomeId = {
    0xcedb484a, 0xd4e9, 0x445a, {0xb9, 0x91, 0xca, 0x21, 0xca, 0x15, 0x7d, 0xc2}};

/// Holds the reference that `make` puts in the pointer that it is given.
template <class Interface, class Make>
std::shared_ptr<Interface> take(const Make& make) {
  Interface* object = nullptr;
  if (FAILED(make(&object)) || object == nullptr) return nullptr;
  return {object, [](Interface* held) { held->Release(); }};
}

struct Result {
  std::string code;  ///< Empty if it failed.
  std::string messages;
};

inline Result compile(CreateInstance create, std::string_view source,
                      const std::vector<std::wstring>& words) {
  const auto untyped = [](auto** pointer) { return reinterpret_cast<void**>(pointer); };

  // Threads must not share a compiler.
  const auto compiler =
      take<Compiler>([&](auto** made) { return create(kCompiler, kCompilerId, untyped(made)); });
  const auto utilities =
      take<Utilities>([&](auto** made) { return create(kUtilities, kUtilitiesId, untyped(made)); });
  if (!compiler || !utilities) return {"", "this DXC is too old"};
  const auto includer = take<IUnknown>([&](auto** made) { return utilities->make_includer(made); });

  std::vector<const wchar_t*> arguments;
  for (const std::wstring& word : words) arguments.push_back(word.c_str());
  constexpr UINT kUtf8 = 65001;
  const Text text = {source.data(), source.size(), kUtf8};
  const auto outcome = take<Outcome>([&](auto** made) {
    return compiler->compile(&text, arguments.data(), static_cast<UINT32>(arguments.size()), includer.get(),
                             kOutcomeId, untyped(made));
  });
  HRESULT status = E_FAIL;
  if (!outcome || FAILED(outcome->status(&status))) return {"", "DXC gave no result"};

  const auto content_of = [&](auto method) {
    const auto blob = take<Blob>([&](auto** made) { return (*outcome.*method)(made); });
    return blob ? std::string(static_cast<const char*>(blob->data()), blob->bytes()) : "";
  };
  return {SUCCEEDED(status) ? content_of(&Outcome::code) : "", content_of(&Outcome::messages)};
}

}  // namespace nnpass::devices::dxc_library
