"""The CNNs of Brzycki et al., in Keras 3 on TensorFlow.

Both libraries read their settings from the environment as they are imported, which is after this.
"""

import os

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# For speed on a CPU: the first is otherwise off on many processors, and without the second every
# step's tensors are new pages from the kernel.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
# A sweep's workers share each GPU.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
# Ray gives each worker's share of the cores in this variable, which TensorFlow itself ignores.
if "OMP_NUM_THREADS" in os.environ:
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", os.environ["OMP_NUM_THREADS"])
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", os.environ["OMP_NUM_THREADS"])
