// The subset of GLSL that the portable kernels use on the glsl-unpacked target. See cpp_backend.py.
extern "C" int strcmp(const char *, const char *);

typedef unsigned uint;
struct vec2 { float x, y; };
struct ivec2 {
  int x, y;
  ivec2(int x, int y) : x(x), y(y) {}
  ivec2(vec2 v) : x(v.x), y(v.y) {}
};
template <class T> struct Texel {
  T x;
  Texel(T x = 0) : x(x) {}
};
typedef Texel<float> vec4;
typedef Texel<int> ivec4;
template <class T> struct Texture { T *texels; int width, height; };
typedef Texture<float> sampler2D;
typedef Texture<int> isampler2D;
static struct { float x, y; vec2 xy; } gl_FragCoord;

template <class T> Texel<T> texelFetch(Texture<T> texture, ivec2 at, int) {
  bool is_inside = at.x >= 0 && at.x < texture.width && at.y >= 0 && at.y < texture.height;
  return is_inside ? texture.texels[at.y * texture.width + at.x] : 0;
}

template <class T> void draw(sampler2D target, void (*main)(), Texel<T> &color) {
  for (int y = 0; y < target.height; y++) {
    for (int x = 0; x < target.width; x++) {
      gl_FragCoord = {x + 0.5f, y + 0.5f, {x + 0.5f, y + 0.5f}};
      main();
      __builtin_memcpy(&target.texels[y * target.width + x], &color, 4);
    }
  }
}

#define floatBitsToUint(x) __builtin_bit_cast(uint, float(x))
#define floatBitsToInt(x) __builtin_bit_cast(int, float(x))
#define uintBitsToFloat(x) __builtin_bit_cast(float, uint(x))
#define intBitsToFloat(x) __builtin_bit_cast(float, int(x))
#define floor __builtin_floorf
#define ceil __builtin_ceilf
#define trunc __builtin_truncf
#define roundEven __builtin_rintf
#define sqrt __builtin_sqrtf
#define exp2 __builtin_exp2f
#define log2 __builtin_log2f
#define atan __builtin_atanf

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
inline float min(float a, float b) { return __builtin_fminf(a, b); }
inline float max(float a, float b) { return __builtin_fmaxf(a, b); }
template <class T> T clamp(T x, T low, T high) { return min(max(x, low), high); }
inline float abs(float x) { return __builtin_fabsf(x); }
inline float inversesqrt(float x) { return 1.0f / sqrt(x); }
