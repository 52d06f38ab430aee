# Every step of the pipeline in a few minutes: enough to beat a guess, and no more.
pipeline: cnn_localization

data:
  train_frames: 1440
  validation_share: 0.125
  test_frames: 240

model:
  architecture: baseline
  signals: 1
  regime: bright

training:
  epochs: 4
  batch_size: 16
  learning_rate: 1e-3
  decay: cosine

search:
  trials: 2
  space:
    training.learning_rate: {log_uniform: [1e-4, 3e-3]}
  in_trials:
    training.epochs: 1

evaluation:
  models:
    - {architecture: baseline, signals: 1, regime: bright}
    - {architecture: final, signals: 1, regime: bright}
  turboseti_frames: 24
