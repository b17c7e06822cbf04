_BASE_: [plus_without_head.yml]

PPYOLOEHead: {static_assigner_epoch: 30%}
