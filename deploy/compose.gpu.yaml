# Add this on a machine with GPUs and the NVIDIA container toolkit: -f deploy/compose.gpu.yaml
services:
  vitalsd:
    build:
      args:
        CUDA_EXTRA: ${CUDA_EXTRA:-cuda12}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, utility]
