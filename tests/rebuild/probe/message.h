#pragma once

inline constexpr char kInvalid[] = "not LLVM assembly";
