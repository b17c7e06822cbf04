# The optimizer of the ImageNet papers. The learning rate scales with the global batch.
LearningRate: {reference_batch_size: 256}
OptimizerBuilder:
  optimizer: {type: Momentum, momentum: 0.9, weight_decay: null}
  regularizer: {type: L2, factor: 1.0e-4}
