// Compares two arrays bit for bit, so that a repeated result need not leave the device.
#pragma once

namespace gk {

// Threads that find a difference all store the same value, so their race is harmless.
template <class Word>
__global__ void compare(const Word* one, const Word* other, long long count, int* differ) {
  long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count && one[index] != other[index]) *differ = 1;
}

}  // namespace gk
