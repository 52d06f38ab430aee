# The paper's simulations, of which a sample of the patches is used, and reservoirs of up to 2048 neurons.
pipeline: lsm_flagging

data:
  train_share: 0.05
  validation_share: 0.05
  test_share: 0.15
  states_gb: 3

# The paper's best.
model: {encoding: direct, readout: transformer, neurons: 1024, exposure: 32, sparsity: 0.23}

training:
  epochs: 8
  learning_rate: 3e-3
  decay: cosine

search:
  trials: 25
  early_stopping: true
  space:
    model.sparsity: {uniform: [0, 1]}
    model.exposure: {choice: [1, 2, 4, 8, 16, 32]}
    model.neurons: {choice: [512, 1024, 2048]}
  in_trials:
    data.train_share: 0.015
    training.epochs: 6

evaluation:
  seeds: 2
  # The paper's table III, with no more than 1024 neurons, and for latency an exposure of no more than 4.
  machines:
    - {readout: linear, encoding: rate, sparsity: 0.19, exposure: 16, neurons: 1024}
    - {readout: linear, encoding: latency, sparsity: 0.298, exposure: 4, neurons: 1024}
    - {readout: linear, encoding: direct, sparsity: 0.074, exposure: 1, neurons: 1024}
    - {readout: relu, encoding: rate, sparsity: 0.178, exposure: 16, neurons: 1024}
    - {readout: relu, encoding: latency, sparsity: 0.377, exposure: 4, neurons: 1024}
    - {readout: relu, encoding: direct, sparsity: 0.149, exposure: 4, neurons: 1024}
    - {readout: transformer, encoding: rate, sparsity: 0.285, exposure: 4, neurons: 1024}
    - {readout: transformer, encoding: latency, sparsity: 0.382, exposure: 2, neurons: 1024}
    - {readout: transformer, encoding: direct, sparsity: 0.23, exposure: 32, neurons: 1024}
