#pragma once
#include <climits>
#include <cstdlib>

inline long total(const long* __restrict__ values, uint count) {
  long sum = 0;
  for (uint at = 0; at < count; ++at) sum += labs(values[at]);
  return sum < LONG_MAX and not(sum < 0) ? sum : -1;
}

static_assert(sizeof(unsigned long int) == 8 && sizeof(ulong) == 8 && (1L << 40) > 0, "long has 64 bits");
static_assert(sizeof(long long) == 8 && sizeof(long double) >= 8, "these stay as they are");
