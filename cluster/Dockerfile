# The image that kubernetes.yaml needs. Build it from the folder above this one:
#
#   docker build -f cluster/Dockerfile -t gdspipe .
#
# RAPIDS' wheels bring CUDA and cuFile, and NVIDIA's container runtime brings the driver.
FROM python:3.12-slim-bookworm

# Use cu12 for a driver older than 580. Add other extras after a comma, as in cu13,torch.
ARG EXTRAS=cu13

# cuFile loads these to identify drives, NUMA nodes and RDMA adapters.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libudev1 libnuma1 libibverbs1 librdmacm1 ibverbs-providers \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY gdspipe /src/gdspipe
RUN pip install --no-cache-dir "/src[${EXTRAS}]" && rm -r /src

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
CMD ["gdspipe", "--help"]
