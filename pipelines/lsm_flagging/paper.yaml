# Pritchard et al. at full scale, for a cluster.
pipeline: lsm_flagging

data:
  hera: {train: 30, validation: 5, test: 10}
  tier: benchmark
  # The best machine's states take 8.2 GB. What doesn't fit is computed again in every epoch.
  states_gb: 16

model: {encoding: direct, readout: transformer, neurons: 1024, exposure: 32, sparsity: 0.23}

training:
  epochs: 100
  learning_rate: 1e-4
  factor: 0.5
  patience: 10

search:
  trials: 25
  for_each:
    model.readout: [linear, relu, transformer]
    model.encoding: [rate, latency, direct]
  space:
    model.sparsity: {uniform: [0, 1]}
    model.exposure: {choice: [1, 2, 4, 8, 16, 32]}
    model.neurons: {choice: [512, 1024, 2048, 4096, 8192]}
  in_trials:
    data.train_share: 0.1
    data.validation_share: 0.1
    training.epochs: 50

evaluation:
  seeds: 5
  # The paper's table III.
  machines:
    - {readout: linear, encoding: rate, sparsity: 0.19, exposure: 16, neurons: 8192}
    - {readout: linear, encoding: latency, sparsity: 0.298, exposure: 4, neurons: 4096}
    - {readout: linear, encoding: direct, sparsity: 0.074, exposure: 1, neurons: 4096}
    - {readout: relu, encoding: rate, sparsity: 0.178, exposure: 16, neurons: 1024}
    - {readout: relu, encoding: latency, sparsity: 0.377, exposure: 16, neurons: 4096}
    - {readout: relu, encoding: direct, sparsity: 0.149, exposure: 4, neurons: 2048}
    - {readout: transformer, encoding: rate, sparsity: 0.285, exposure: 4, neurons: 2048}
    - {readout: transformer, encoding: latency, sparsity: 0.382, exposure: 2, neurons: 4096}
    - {readout: transformer, encoding: direct, sparsity: 0.23, exposure: 32, neurons: 1024}
