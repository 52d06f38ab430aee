# The default flagger, `radioray/weights/compact_lsm`.
pipeline: compact_lsm
data:
  hera: {seed: 0, train: 30, validation: 5, test: 10}
  scenes: {seed: 0, train: 130, validation: 12, test: 6}
  hera_picks: 1300
reservoir:
  fast_neurons: 4
  slow_neurons: 8
  slow_samples: 6
  input_gain: 0.25
readout:
  hidden: 28
  second: 12
  threshold: 0.6
training:
  epochs: 50
  batch_size: 4096
  learning_rate: 0.01
  decay: cosine
search:
  trials: 12
  space:
    reservoir.slow_samples: {log_uniform: [2, 16]}
    reservoir.input_gain: {log_uniform: [0.1, 1.5]}
    reservoir.recurrent_gain: {uniform: [0, 0.5]}
    training.learning_rate: {log_uniform: [0.003, 0.05]}
  in_trials: {data.share: 0.15, training.epochs: 8}
evaluation:
  ablation_seeds: 2
  in_ablation: {data.share: 0.1, training.epochs: 16, training.batch_size: 1024}
