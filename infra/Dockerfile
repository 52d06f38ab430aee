# From the project's root:
#   docker build -f infra/Dockerfile -t radioray:cpu .
#   docker build -f infra/Dockerfile -t radioray:gpu --build-arg DEVICE=gpu .
# --build-arg EXTRAS=paper,hera adds what training and the papers' models need.
ARG DEVICE=cpu

FROM python:3.11-slim-bookworm AS cpu
ENV TORCH_INDEX=https://download.pytorch.org/whl/cpu

# PyPI's torch brings its own CUDA libraries, and the container runtime brings the driver.
FROM python:3.11-slim-bookworm AS gpu
ENV TORCH_INDEX="" NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM ${DEVICE}
ARG EXTRAS=""

# KubeRay's probes use wget; Ray's cluster launcher uses rsync and ssh.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/radioray
COPY constraints.txt ./
RUN pip install --no-cache-dir --constraint constraints.txt ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch
COPY pyproject.toml README.md ./
COPY radioray radioray
# boto3 is for Ray's autoscaler on AWS.
RUN pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]" boto3

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
ENV NUMBA_CACHE_DIR=/home/ray/.cache/numba RAY_USAGE_STATS_ENABLED=0
# Fills Numba's cache, which serves every node that has the same processor as the builder.
RUN radioray demo --out demo && rm -r demo
CMD ["radioray", "--help"]
