// Before C++20, MSVC knows `and`, `or` and `not` only through this header.
#pragma once
#include <iso646.h>
