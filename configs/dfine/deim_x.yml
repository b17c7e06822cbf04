# D-FINE-X, fine-tuned with DEIM's augmentation, class loss and schedule.
_BASE_: [dfine_x.yml, _base_/deim.yml]
