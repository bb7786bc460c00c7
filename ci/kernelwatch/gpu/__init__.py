"""The GPU as the controller sees it: through NVML, never through CUDA."""
