// A microfacet lobe and a highlight. Both have a fault that nanproof finds.
#define INVERSE_PI 0.3183099

float lobe(float roughness, float cosine) {
  float spread = roughness * roughness;
  float below = cosine * cosine * (spread - 1.0) + 1.0;
  return INVERSE_PI * spread / (below * below);
}

float highlight(vec3 light, vec3 eye, vec3 normal) {
  vec3 between = normalize(light + eye);
  return max(dot(normal, between), 0.0);
}
