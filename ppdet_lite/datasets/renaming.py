from ppdet_lite.datasets.classes import rename_classes as renamed

__all__ = ["renamed"]
