// Counter-based random bits. U is a 32-bit unsigned integer or a vector of them.
#pragma once

template <class U>
DNN_FORMULA U mix_bits(U h) {
  h ^= h >> 16;
  h *= 0x7FEB352Du;
  h ^= h >> 15;
  h *= 0x846CA68Bu;
  return h ^ (h >> 16);
}

// The 64-bit index comes in halves, so that vectors need only 32-bit lanes.
template <class U>
DNN_FORMULA U random_bits(unsigned long long key, U index_low, U index_high) {
  const U inner = mix_bits<U>(index_low ^ unsigned(key));
  return mix_bits<U>(inner + unsigned(key >> 32) + index_high * 0x9E3779B9u);
}
