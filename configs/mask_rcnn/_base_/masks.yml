# A mask head on a feature pyramid, and the mask labels that it trains on.
MaskHead: {head: MaskFeat, roi_extractor: {resolution: 14, aligned: true}}
MaskAssigner: {mask_resolution: 28}

TrainDataset: {data_fields: [image, gt_bbox, gt_class, gt_poly, is_crowd]}
