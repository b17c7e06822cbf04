# Shared by YOLOv3 on all backbones.
_BASE_: [recipe.yml]

BBoxPostProcess: {decode: YOLOBox, nms: MultiClassNMS}
MultiClassNMS: {score_threshold: 0.01, nms_threshold: 0.45, nms_top_k: 1000, keep_top_k: 100}
