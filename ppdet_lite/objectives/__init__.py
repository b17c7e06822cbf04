"""What a training step minimises: the model's own loss, distillation or MoCo."""
