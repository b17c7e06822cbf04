DETR: {transformer: RTDETRTransformer}
RTDETRTransformer: {learnt_init_query: false}
DINOLoss: {use_vfl: true}
