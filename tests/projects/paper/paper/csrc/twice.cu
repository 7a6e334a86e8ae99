__global__ void twice_kernel(float* data, int count) {
  int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) data[at] *= 2;
}

void twice_on_gpu(float* data, int count) { twice_kernel<<<(count + 255) / 256, 256>>>(data, count); }
