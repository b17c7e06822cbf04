/* Activations and their derivatives. At kinks and at NaN they equal Paddle's. */
#pragma once

#include "common.h"

/* The numbers are ACTIVATION_CODES in channelwise.py. */
typedef enum { IDENTITY, RELU, RELU6, LEAKY_RELU, LEAKY, HARD_SWISH, SILU, MISH } Activation;

/* exp(x) = 2^n * exp(r) with |r| <= ln(2) / 2, and Taylor's series for exp(r). */
INLINE vec exponential(vec x) {
    const float rounder = 0x1.8p23f; /* Adding it leaves the nearest integer in the low bits. */
    x = clamp(x, -80, 89);           /* The top overflows to infinity, as it should. */
    vec shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vec series = 1.f / 24 + r * (1.f / 120 + r * (1.f / 720));
    series = 1 + r * (1 + r * (0.5f + r * (1.f / 6 + r * series)));
    return series * (vec)((((ivec)shifted + 127) & 255) << 23);
}

INLINE vec sigmoid(vec z) { return 1 / (1 + exponential(-z)); }

/* tanh(log(1 + exp(z))), which is 1 in float32 long before z is 20. */
INLINE vec tanh_softplus(vec z) {
    vec e = exponential(clamp(z, -80, 20)), n = e * (e + 2);
    return choose(z < -80, splat(0), n / (n + 2));
}

INLINE vec activate(Activation activation, vec z) {
    switch (activation) {
    case RELU: return choose(z > 0, z, splat(0));
    case RELU6: return clamp(z, 0, 6);
    case LEAKY_RELU: return choose(z < 0, z * 0.01f, z);
    case LEAKY: return choose(z < 0, z * 0.1f, z);
    case HARD_SWISH: return z * clamp(z + 3, 0, 6) * (1.f / 6);
    case SILU: return z * sigmoid(z);
    case MISH: return z * tanh_softplus(z);
    default: return z;
    }
}

INLINE vec slope(Activation activation, vec z) {
    vec zero = splat(0), one = splat(1);
    switch (activation) {
    case RELU: return choose(z > 0, one, zero);
    case RELU6: return choose((z > 0) & (z < 6), one, zero);
    case LEAKY_RELU: return choose(z < 0, splat(0.01f), choose(z >= 0, one, zero));
    case LEAKY: return choose(z < 0, splat(0.1f), choose(z >= 0, one, zero));
    case HARD_SWISH: return choose(z <= -3, zero, choose(z >= 3, one, z * (1.f / 3) + 0.5f));
    case SILU: {
        vec s = sigmoid(z);
        return s * (1 + z * (1 - s));
    }
    case MISH: {
        vec t = tanh_softplus(z);
        return t + z * (1 - t * t) * sigmoid(z);
    }
    default: return one;
    }
}

/* Calls `function(activation, ...)` with a constant, so that each activation gets its own loop. */
#define SPECIALIZED(function, activation, ...)                   \
    switch (activation) {                                        \
    case IDENTITY: function(IDENTITY, __VA_ARGS__); break;       \
    case RELU: function(RELU, __VA_ARGS__); break;               \
    case RELU6: function(RELU6, __VA_ARGS__); break;             \
    case LEAKY_RELU: function(LEAKY_RELU, __VA_ARGS__); break;   \
    case LEAKY: function(LEAKY, __VA_ARGS__); break;             \
    case HARD_SWISH: function(HARD_SWISH, __VA_ARGS__); break;   \
    case SILU: function(SILU, __VA_ARGS__); break;               \
    case MISH: function(MISH, __VA_ARGS__); break;               \
    }
