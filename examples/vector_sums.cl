// c = a + b on one work item, three ways. The elements past the last whole vector go one by one.

kernel void scalar_sum(global const float *a, global const float *b, global float *c, int n) {
  for (int i = 0; i < n; ++i) c[i] = a[i] + b[i];
}

kernel void vector_sum(global const float *a, global const float *b, global float *c, int n) {
  for (int i = 0; i < n / 4; ++i)
    ((global float4 *)c)[i] = ((global const float4 *)a)[i] + ((global const float4 *)b)[i];
  for (int i = n - n % 4; i < n; ++i) c[i] = a[i] + b[i];
}

kernel void unaligned_sum(global const float *a, global const float *b, global float *c, int n) {
  for (int i = 0; i < n / 4; ++i) vstore4(vload4(i, a) + vload4(i, b), i, c);
  for (int i = n - n % 4; i < n; ++i) c[i] = a[i] + b[i];
}
