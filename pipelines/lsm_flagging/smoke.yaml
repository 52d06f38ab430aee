# Every step of the pipeline in a few minutes, on small spectrograms and small reservoirs.
pipeline: lsm_flagging

data:
  hera: {train: 6, validation: 2, test: 2, baselines: 4, samples: 128}

model: {encoding: direct, readout: transformer, neurons: 512, exposure: 4, sparsity: 0.23}

training:
  epochs: 6
  learning_rate: 3e-3
  decay: cosine

search:
  trials: 6
  space:
    model.sparsity: {uniform: [0, 1]}
    model.exposure: {choice: [1, 2, 4]}
    model.neurons: {choice: [256, 512]}
  in_trials:
    training.epochs: 3

evaluation:
  seeds: 2
