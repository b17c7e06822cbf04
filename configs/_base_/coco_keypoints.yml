# The people of COCO 2017, with their keypoints.
_BASE_: [coco.yml]

TrainDataset: {anno_path: annotations/person_keypoints_train2017.json, allow_empty: false}
EvalDataset: {anno_path: annotations/person_keypoints_val2017.json}
