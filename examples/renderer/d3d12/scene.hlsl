cbuffer Frame : register(b0) { float seconds; float width; float height; };

static const float kNever = 1e9;
static const float3 kSun = float3(-0.488, 0.781, -0.390);
static const float3 kEye = float3(0.0, 3.0, -7.0);
static const float3 kSky = float3(0.45, 0.6, 0.85);

// One triangle that covers the picture.
float4 cover(uint corner : SV_VertexID) : SV_Position {
  return float4(float2(corner & 1, corner >> 1) * 4.0 - 1.0, 0.0, 1.0);
}

// Three balls that bounce in a circle.
float3 ball(float i) {
  float angle = seconds + 2.094 * i;
  return float3(2.0 * cos(angle), 1.0 + abs(sin(2.0 * angle)), 2.0 * sin(angle));
}

// The distance to the nearest ball on the way, and which one that is.
float2 hit(float3 from, float3 way) {
  float2 nearest = float2(kNever, -1.0);
  for (int i = 0; i < 3; ++i) {
    float3 offset = ball(i) - from;
    float along = dot(offset, way);
    float inside = 1.0 - dot(offset, offset) + along * along;
    float range = along - sqrt(abs(inside));
    if (inside >= 0.0 && along >= 0.0 && range < nearest.x) nearest = float2(range, i);
  }
  return nearest;
}

float3 trace(float2 pixel) {
  float2 screen = (2.0 * pixel - float2(width, height)) / height;
  float3 way = normalize(float3(screen.x, -screen.y - 0.55, 2.2));
  float2 first = hit(kEye, way);
  float3 colour = kSky;
  if (first.y >= 0.0) {
    float3 normal = kEye + first.x * way - ball(first.y);
    float3 paint = frac(normal.y * 3.0) < 0.3 ? 0.9 : 0.05 + 0.8 * (first.y == float3(0.0, 1.0, 2.0));
    colour = paint * (0.15 + 0.85 * max(dot(normal, kSun), 0.0));
  } else if (way.y < -0.01) {
    float3 ground = kEye - kEye.y / way.y * way;
    float square = 2.0 * frac(0.5 * (floor(ground.x) + floor(ground.z)));
    float light = hit(ground, kSun).y >= 0.0 ? 0.3 : 1.0;
    colour = lerp(kSky, (0.1 + 0.6 * square) * light, exp(-0.002 * dot(ground, ground)));
  }
  return colour;
}

// The network learned from photographs, so it does better on smooth edges.
float4 shade(float4 position : SV_Position) : SV_Target {
  float3 sum = 0.0;
  [loop] for (uint i = 0; i < 4; ++i) sum += trace(position.xy + (float2(i, (2 * i + i / 2) % 4) - 1.5) / 4.0);
  return float4(pow(abs(sum) / 4.0, 1.0 / 2.2), 1.0);
}
