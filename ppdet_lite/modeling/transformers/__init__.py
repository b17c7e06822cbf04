"""The transformers of DETR and RT-DETR, which turn feature maps into object queries."""
