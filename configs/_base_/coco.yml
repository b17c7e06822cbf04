# COCO 2017, unpacked under dataset/coco. Override these keys to train on your own data.
metric: COCO

TrainDataset:
  name: COCODataSet
  dataset_dir: dataset/coco
  anno_path: annotations/instances_train2017.json
  image_dir: train2017
  allow_empty: true

EvalDataset:
  name: COCODataSet
  dataset_dir: dataset/coco
  anno_path: annotations/instances_val2017.json
  image_dir: val2017
  allow_empty: true

TestDataset:
  name: ImageFolder
