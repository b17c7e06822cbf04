# PP-YOLO is YOLOv3 with an IoU loss, centers that reach a cell's borders, and an EMA.
_BASE_: [../../yolov3/_base_/recipe.yml]

use_ema: true
YOLOv3Loss: {scale_x_y: &reach 1.05, iou_loss: IouLoss}
BBoxPostProcess: {decode: YOLOBox}
YOLOBox: {scale_x_y: *reach}
