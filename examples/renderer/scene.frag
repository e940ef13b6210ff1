#version 450

layout(push_constant) uniform Frame { float seconds; float aspect; };
layout(location = 0) in vec2 screen;
layout(location = 0) out vec4 colour;

const float kNever = 1e9;
const vec3 kSun = normalize(vec3(-0.5, 0.8, -0.4));

// Three balls that bounce in a circle.
vec3 ball(int i) {
  float angle = seconds + 2.094 * i;
  return vec3(2.0 * cos(angle), 1.0 + abs(sin(2.0 * angle)), 2.0 * sin(angle));
}

float distance_to_balls(vec3 from, vec3 way, out int which) {
  float nearest = kNever;
  which = -1;
  for (int i = 0; i < 3; ++i) {
    vec3 offset = ball(i) - from;
    float along = dot(offset, way);
    float inside = 1.0 - dot(offset, offset) + along * along;
    if (inside < 0.0 || along < 0.0 || along - sqrt(inside) > nearest) continue;
    nearest = along - sqrt(inside);
    which = i;
  }
  return nearest;
}

vec3 trace(vec2 point) {
  const vec3 eye = vec3(0.0, 3.0, -7.0);
  vec3 way = normalize(vec3(point.x * aspect, -point.y - 0.55, 2.2));
  int which;
  float range = distance_to_balls(eye, way, which);
  if (which >= 0) {
    vec3 normal = eye + range * way - ball(which);
    vec3 paint = fract(normal.y * 3.0) < 0.3 ? vec3(0.9) : 0.05 + 0.8 * vec3(equal(ivec3(which), ivec3(0, 1, 2)));
    return paint * (0.15 + 0.85 * max(dot(normal, kSun), 0.0));
  }
  const vec3 sky = vec3(0.45, 0.6, 0.85);
  if (way.y > -0.01) return sky;
  vec3 ground = eye - eye.y / way.y * way;
  float square = mod(floor(ground.x) + floor(ground.z), 2.0);
  float light = distance_to_balls(ground, kSun, which) < kNever ? 0.3 : 1.0;
  return mix(sky, vec3(0.1 + 0.6 * square) * light, exp(-0.002 * dot(ground, ground)));
}

// The network learned from photographs, so it does better on smooth edges.
void main() {
  vec2 pixel = fwidth(screen);
  vec3 sum = vec3(0.0);
  for (int i = 0; i < 4; ++i) sum += trace(screen + pixel * (vec2(i, (2 * i + i / 2) % 4) - 1.5) / 4.0);
  colour = vec4(pow(sum / 4.0, vec3(1.0 / 2.2)), 1.0);
}
