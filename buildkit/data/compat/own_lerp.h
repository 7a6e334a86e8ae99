// C++20's math.h brings std::lerp into the global namespace. This includes it without that one name.
#pragma once
#ifndef _MSC_VER
#include <cmath>

namespace std {
struct buildkit_not_lerp;
}

#define lerp buildkit_not_lerp
#include <math.h>
#undef lerp
#endif
