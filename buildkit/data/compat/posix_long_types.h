// glibc's names for types of 64 bits.
#pragma once

typedef unsigned long long ulong;
typedef long long ssize_t;
