# Trains a CNN like the default detector's, `radioray/weights/stamp_cnn`.
pipeline: stamp_cnn
scenes:
  seed: 2
  scenes_per_part: 100
  families:
    plain: 5
    wide: 1.5
    wandering: 1
    curved: 1
    scintillating: 1
    pulsed: 1.5
    flash: 1
    comb: 0.3
    sidebands: 0.4
    crossing: 0.5
  unseen_families: {keyed: 1, transit: 1, swinging: 1}
train_parts: 50
validation_parts: 4
model:
  width: 12
  min_score: 0.3
training:
  epochs: 14
  batch_size: 128
  learning_rate: 0.003
  decay: cosine
evaluation:
  parts: 6
