# D-FINE-L, fine-tuned with DEIM's augmentation, class loss and schedule.
_BASE_: [dfine_l.yml, _base_/deim.yml]
