architecture: Toy
Toy:
  width: 2
save_dir: output
epoch: 2
log_iter: 2
plot_results: false
eval_report: true
use_ema: true
worker_num: 0
compute_threads: 1
TrainDataset:
  name: COCODataSet
  dataset_dir: data
  anno_path: train.json
  allow_empty: true
EvalDataset:
  name: COCODataSet
  dataset_dir: data
  anno_path: val.json
  allow_empty: true
LearningRate:
  base_lr: 0.01
  schedulers:
  - name: CosineDecay
  - name: LinearWarmup
    steps: 2
OptimizerBuilder:
  clip_grad_by_norm: 5
  optimizer:
    type: AdamW
TrainReader:
  batch_size: 2
  sample_transforms:
  - Decode: {}
  - RandomFlip: {}
  - RandomDistort: {}
  batch_transforms:
  - BatchRandomResize:
      target_size:
      - 32
      - 48
      keep_ratio: false
  - NormalizeImage: {}
  - Permute: {}
EvalReader:
  batch_size: 2
  sample_transforms:
  - Decode: {}
  - Resize:
      target_size:
      - 32
      - 32
      keep_ratio: false
  - NormalizeImage: {}
  - Permute: {}
TestReader:
  sample_transforms:
  - Decode: {}
  - Resize:
      target_size:
      - 32
      - 32
      keep_ratio: false
  - NormalizeImage: {}
  - Permute: {}
filename: toy
objective: MeanTeacher
snapshot_steps: 3
num_classes: 2
