# Fine-tunes the default flagger on your own flagged UVH5 files. Copy it, and name them under `files`.
pipeline: compact_lsm
start_from: lsm
data:
  flagged:
    files: [my_observations/*.uvh5]
training:
  epochs: 30
  batch_size: 1024
  learning_rate: 0.003
  decay: cosine
