// The functions of graph/op.h, for the dialects that do not bring their own.

// Vulkan promises a sine to 2^-11 within one turn, and a timestep's angle is hundreds of turns.
FUNCTION float turned_sine(float a, int quarters) {
    const float turns = roundEven(a * 0.636619772f);
    const float r = exact_add(
        exact_add(exact_add(a, exact_mul(turns, -1.5703125f)), exact_mul(turns, -4.83751297e-4f)),
        exact_mul(turns, -7.54978995e-8f));
    const float s = r * r;
    const int quadrant = int(turns) + quarters;
    const float sine = r + r * s * (-0.166666546f + s * (8.33216087e-3f - s * 1.95152959e-4f));
    const float rest = 4.16666457e-2f + s * (-1.38873163e-3f + s * 2.44331571e-5f);
    const float y = (quadrant & 1) == 0 ? sine : 1 + s * (-0.5f + s * rest);
    return (quadrant & 2) == 0 ? y : -y;
}

FUNCTION float fn_none(float a) {
    return a;
}
FUNCTION float fn_neg(float a) {
    return -a;
}
FUNCTION float fn_abs(float a) {
    return abs(a);
}
FUNCTION float fn_exp(float a) {
    return exp(a);
}
FUNCTION float fn_sqrt(float a) {
    return sqrt(a);
}
FUNCTION float fn_sin(float a) {
    return turned_sine(a, 0);
}
FUNCTION float fn_cos(float a) {
    return turned_sine(a, 1);
}
FUNCTION float fn_relu(float a) {
    return isnan(a) ? a : max(a, 0.0f);
}
FUNCTION float fn_sigmoid(float a) {
    return a < -87 ? 0.0f : reciprocal(1 + exp(-a));
}
FUNCTION float fn_tanh(float a) {
    return abs(a) < 0.05f ? a - a * a * a / 3 : 2 * fn_sigmoid(2 * a) - 1;
}
FUNCTION float fn_silu(float a) {
    return a * fn_sigmoid(a);
}
FUNCTION float fn_quick_gelu(float a) {
    return a * fn_sigmoid(1.702f * a);
}
FUNCTION float fn_gelu(float a) { // erfc by Abramowitz and Stegun's 7.1.26, within 1.5e-7
    const float t = reciprocal(1 + 0.231641888f * abs(a));
    const float high = 0.710706871f + t * (-0.726576013f + t * 0.530702714f);
    const float tail = exp(-0.5f * a * a) * t * (0.127414796f + t * (-0.142248368f + t * high));
    return a * (a < 0 ? tail : 1 - tail);
}
FUNCTION float fn_floor(float a) {
    return floor(a);
}
FUNCTION float fn_round(float a) {
    return roundEven(a);
}
FUNCTION float fn_byte(float a) {
    return isnan(a) ? 0.0f : roundEven(min(max(a, 0.0f), 255.0f));
}
FUNCTION float fn_less(float a, float b) {
    return float(a < b);
}
FUNCTION float fn_min(float a, float b) {
    return isnan(a) || isnan(b) ? a + b : min(a, b);
}
FUNCTION float fn_max(float a, float b) {
    return isnan(a) || isnan(b) ? a + b : max(a, b);
}

FUNCTION float fn_add(float a, float b) {
    return EXACT == 1 ? exact_add(a, b) : a + b;
}
FUNCTION float fn_sub(float a, float b) {
    return EXACT == 1 ? exact_add(a, -b) : a - b;
}
FUNCTION float fn_mul(float a, float b) {
    return EXACT == 1 ? exact_mul(a, b) : a * b;
}
FUNCTION float fn_div(float a, float b) {
    return EXACT == 1 ? exact_div(a, b) : a / b;
}
