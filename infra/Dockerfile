# From the project's root:
#   docker build -f infra/Dockerfile -t radioray:cpu .
#   docker build -f infra/Dockerfile -t radioray:gpu --build-arg DEVICE=gpu .
# --build-arg EXTRAS=ms,paper,hera adds extras. BASE is any Debian image with Python 3.11.
ARG BASE=python:3.11-slim-bookworm
ARG DEVICE=cpu

FROM ${BASE} AS cpu

# torch brings its own CUDA libraries. The container runtime brings the driver, to an image that asks for it.
FROM ${BASE} AS gpu
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility

# Buildah picks the stages to build before it reads the default above.
FROM ${DEVICE:-cpu}
ARG DEVICE
ARG EXTRAS=""
# Kernels are compiled for this level, which is any x86-64 processor with AVX2. On Arm, give CPU=generic.
ARG CPU=x86-64-v3

# KubeRay's probes use wget; Ray's cluster launcher uses rsync and ssh.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

# The launcher runs its commands in a login shell, which sets PATH anew.
RUN python3 -m venv /opt/venv && echo 'PATH=/opt/venv/bin:$PATH' > /etc/profile.d/venv.sh
ENV PATH=/opt/venv/bin:$PATH NUMBA_CPU_NAME=${CPU} NUMBA_CPU_FEATURES="" RAY_USAGE_STATS_ENABLED=0

WORKDIR /opt/radioray
COPY constraints.txt pyproject.toml README.md LICENSE infra/install.sh ./
COPY radioray radioray
RUN sh install.sh "${DEVICE}" "${EXTRAS}"
# The kernels go beside the package, from where any user loads them.
RUN radioray compile

# The launcher mounts the cluster's token under the HOME that the image declares.
RUN useradd --create-home --uid 1000 ray
ENV HOME=/home/ray
USER 1000
WORKDIR /home/ray
CMD ["radioray", "--help"]
