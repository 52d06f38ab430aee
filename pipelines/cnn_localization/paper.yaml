# Brzycki et al. at full scale, for GPUs. The frames take 38 GB; `stream: true` stores only the 6 GB for testing.
pipeline: cnn_localization

data:
  train_frames: 120000
  validation_share: 0.2
  test_frames: 24000
  # noise_from: s3://archive/my_observation.h5

model:
  architecture: final
  signals: 1
  regime: bright

training:
  epochs: 100
  batch_size: 32
  learning_rate: 1e-3
  factor: 0.1
  patience: 5
  stop_patience: 10

# The paper has no search; this one is a starting point.
search:
  trials: 12
  early_stopping: true
  space:
    training.learning_rate: {log_uniform: [3e-5, 3e-3]}
    training.batch_size: {choice: [16, 32, 64, 128]}
  in_trials:
    training.epochs: 10

# With no list of `models`, all eight are compared: both architectures, regimes and numbers of signals.
evaluation:
  peers: [turboseti, radioray]
