// The Direct3D that DirectML's tests need, and a way for Python to call methods in Windows' convention.
#pragma once

#include <DirectML.h>

#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

uint64_t call(void* function, const uint64_t* a);

ID3D12Device* device();
/// The start of a heap of 1,024 descriptors.
uint64_t cpu_handle();
uint64_t gpu_handle();

/// `heap` is a D3D12_HEAP_TYPE.
ID3D12Resource* make_buffer(uint64_t bytes, uint64_t heap);
void* map(ID3D12Resource* buffer);

ID3D12GraphicsCommandList* begin();
void barrier();
void copy(ID3D12Resource* on_device, ID3D12Resource* on_host, uint64_t uploads);
void submit_and_wait();
}
#pragma GCC visibility pop
