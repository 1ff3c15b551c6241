// What the kernels use from outside their namespace. It comes before any target pragma: an inline
// function compiled for a wider instruction set could be the copy that the linker keeps for all.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>
#include <type_traits>
#include <utility>
#include <vector>

#include "buffers.h"
#include "kernels.h"
#include "pool.h"
