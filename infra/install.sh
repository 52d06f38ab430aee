#!/bin/sh
# Installs radioray into an image: install.sh cpu|gpu EXTRAS
set -eu
device=$1 extras=$2
install() { pip install --no-cache-dir --constraint constraints.txt "$@"; }

case "$device,$extras" in
    # PyPI's torch is built on CUDA 13 and TensorFlow on CUDA 12, so together they need torch's CUDA 12 build.
    gpu,*paper*) install --index-url https://download.pytorch.org/whl/cu126 torch && install 'tensorflow[and-cuda]' ;;
    gpu,*) install torch ;;
    cpu,*train* | cpu,*paper* | cpu,*hera*) install --index-url https://download.pytorch.org/whl/cpu torch ;;
esac
# boto3 is for Ray's autoscaler on AWS.
install ".${extras:+[$extras]}" boto3
