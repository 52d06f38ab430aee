# `train` shows the final model 29,000 frames. `evaluate` adds the baseline and the two-signal task:
# three models, which take an hour of CPU time.
pipeline: cnn_localization

data:
  train_frames: 7800
  validation_share: 0.08
  test_frames: 1200
  stream: true  # New frames for every epoch.

model:
  architecture: final
  signals: 1
  regime: bright

training:
  epochs: 6
  batch_size: 32
  learning_rate: 4e-4
  decay: cosine

search:
  trials: 6
  early_stopping: true
  space:
    training.learning_rate: {log_uniform: [5e-5, 2e-3]}
  in_trials:
    training.epochs: 2

evaluation:
  models:
    - {architecture: baseline, signals: 1, regime: bright}
    - {architecture: final, signals: 1, regime: bright}
    - {architecture: final, signals: 2, regime: bright}
  turboseti_frames: 240
