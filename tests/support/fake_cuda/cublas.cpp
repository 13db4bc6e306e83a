// A stand-in for cuBLAS's two gemms. It checks arguments as cuBLAS does, and also that every
// matrix lies in device memory. Where libraries have been known to go wrong, it goes wrong too,
// so that a caller who relies on them is caught:
//
// - k = 0 leaves C untouched, and alpha = 0 still reads A and B;
// - batches past 65,535 are dropped;
// - unless the math mode forbids it, half of each sum is rounded to C's type, as split-K may do;
// - C is written while A and B are still being read.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <sstream>

#include "state.h"

namespace {

enum Status { kSuccess = 0, kInvalidValue = 7, kExecutionFailed = 13, kNotSupported = 15 };
enum Type { kFloat32 = 0, kFloat64 = 1, kFloat16 = 2, kBFloat16 = 14 };
enum Compute { k32F = 68, k32FPedantic = 69, k64F = 70, kTf32 = 77 };
constexpr int kDisallowReducedPrecisionReduction = 16;

struct Handle {
  int device, math_mode = 0;
  void* stream = nullptr;
};

int size_of(int type) { return type == kFloat64 ? 8 : type == kFloat32 ? 4 : 2; }

// Rounds to so many significant bits, with float's subnormals.
double keep_bits(double x, int bits, double (*round)(double)) {
  if (x == 0 || !std::isfinite(x)) return x;
  int quantum = std::max(std::ilogb(x), -126) + 1 - bits;
  return std::ldexp(round(std::ldexp(x, -quantum)), quantum);
}

double rounded_to(int type, double x) {
  if (type == kBFloat16) return float(keep_bits(x, 8, std::nearbyint));
  return type == kFloat16 ? double(_Float16(x)) : type == kFloat32 ? double(float(x)) : x;
}

// A batch of column-major matrices, as the product sees them.
struct Matrices {
  void* data;
  int type, transposed;
  long long rows, columns, leading, stride;

  long long line_length() const { return transposed ? columns : rows; }

  long long index(long long batch, long long row, long long column) const {
    return batch * stride + (transposed ? row * leading + column : column * leading + row);
  }

  bool is_valid() const {
    return rows >= 0 && columns >= 0 && (transposed == 0 || transposed == 1) &&
           leading >= std::max(1ll, line_length());
  }

  bool is_addressable(long long batches) const {
    long long bytes = (index(batches - 1, rows - 1, columns - 1) + 1) * size_of(type);
    return stride >= 0 && std::uintptr_t(data) % size_of(type) == 0 &&
           on_current_device(data, bytes);
  }

  double get(long long i) const {
    if (type == kFloat64) return static_cast<double*>(data)[i];
    if (type == kFloat32) return static_cast<float*>(data)[i];
    if (type == kFloat16) return static_cast<_Float16*>(data)[i];
    float value = 0;
    memcpy(reinterpret_cast<char*>(&value) + 2, static_cast<char*>(data) + 2 * i, 2);
    return value;
  }

  void set(long long i, double x) const {
    float value = rounded_to(type, x);
    if (type == kFloat64) static_cast<double*>(data)[i] = x;
    else if (type == kFloat32) static_cast<float*>(data)[i] = value;
    else if (type == kFloat16) static_cast<_Float16*>(data)[i] = value;
    else memcpy(static_cast<char*>(data) + 2 * i, reinterpret_cast<char*>(&value) + 2, 2);
  }
};

bool is_supported(int a, int b, int c, int compute) {
  if (a != b) return false;
  if (a == kFloat64) return c == kFloat64 && compute == k64F;
  if (compute == kTf32) return a == kFloat32 && c == kFloat32;
  return (a == kFloat32 || a == kFloat16 || a == kBFloat16) && (c == a || c == kFloat32) &&
         (compute == k32F || compute == k32FPedantic);
}

// The next index, skipping the middle of a range if a test has asked for only its ends.
long long after(long long i, long long length, long long ends) {
  return i + 1 == ends ? std::max(ends, length - ends) : i + 1;
}

template <class Sum>
void multiply(Sum alpha, Matrices a, Matrices b, Sum beta, Matrices c, int batches, bool tf32,
              bool rounds_halfway) {
  long long ends = setting("only_ends", -1);
  auto input = [&](double x) { return Sum(tf32 ? keep_bits(x, 11, std::round) : x); };
  for (long long batch = 0; batch < std::min(batches, 65535); ++batch)
    for (long long j = 0; j < c.columns; j = after(j, c.columns, ends))
      for (long long i = 0; i < c.rows; i = after(i, c.rows, ends)) {
        Sum sum = 0;
        for (long long l = 0; l < a.columns; ++l) {
          if (rounds_halfway && l == a.columns / 2) sum = rounded_to(c.type, sum);
          sum += input(a.get(a.index(batch, i, l))) * input(b.get(b.index(batch, l, j)));
        }
        long long at = c.index(batch, i, j);
        c.set(at, beta == 0 ? alpha * sum : alpha * sum + beta * Sum(c.get(at)));
      }
}

int gemm(const char* function, Handle* handle, const void* alpha, Matrices a, Matrices b,
         const void* beta, Matrices c, int batches, int compute) {
  std::ostringstream details;
  details << " a=" << (long long)a.data << " b=" << (long long)b.data << " c=" << (long long)c.data
          << " compute=" << compute << " stream=" << (long long)handle->stream;
  if (int status = enter(function, details.str())) return status;
  if (!a.is_valid() || !b.is_valid() || !c.is_valid() || batches < 0 || !alpha || !beta)
    return kInvalidValue;
  if (!is_supported(a.type, b.type, c.type, compute)) return kNotSupported;
  if (!c.rows || !c.columns || !a.columns || !batches) return kSuccess;
  if (handle->device != current_device() || !a.is_addressable(batches) ||
      !b.is_addressable(batches) || !c.is_addressable(batches))
    return kExecutionFailed;
  bool rounds_halfway = !(handle->math_mode & kDisallowReducedPrecisionReduction);
  if (compute == k64F)
    multiply(*(double*)alpha, a, b, *(double*)beta, c, batches, false, rounds_halfway);
  else
    multiply(*(float*)alpha, a, b, *(float*)beta, c, batches, compute == kTf32, rounds_halfway);
  return kSuccess;
}

}  // namespace

extern "C" {

int cublasCreate_v2(Handle** handle) {
  ENTER();
  return *handle = new Handle{current_device()}, kSuccess;
}

int cublasDestroy_v2(Handle* handle) { return delete handle, kSuccess; }
int cublasSetStream_v2(Handle* handle, void* stream) { return handle->stream = stream, kSuccess; }
int cublasSetMathMode(Handle* handle, int mode) { return handle->math_mode = mode, kSuccess; }

int cublasGemmEx(Handle* handle, int transa, int transb, int m, int n, int k, const void* alpha,
                 void* a, int a_type, int lda, void* b, int b_type, int ldb, const void* beta,
                 void* c, int c_type, int ldc, int compute, int) {
  return gemm(__func__, handle, alpha, {a, a_type, transa, m, k, lda, 0},
              {b, b_type, transb, k, n, ldb, 0}, beta, {c, c_type, 0, m, n, ldc, 0}, 1, compute);
}

int cublasGemmStridedBatchedEx(Handle* handle, int transa, int transb, int m, int n, int k,
                               const void* alpha, void* a, int a_type, int lda, long long a_stride,
                               void* b, int b_type, int ldb, long long b_stride, const void* beta,
                               void* c, int c_type, int ldc, long long c_stride, int batches,
                               int compute, int) {
  return gemm(__func__, handle, alpha, {a, a_type, transa, m, k, lda, a_stride},
              {b, b_type, transb, k, n, ldb, b_stride}, beta, {c, c_type, 0, m, n, ldc, c_stride},
              batches, compute);
}

}  // extern "C"
