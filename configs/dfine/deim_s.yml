# D-FINE-S, fine-tuned with DEIM's augmentation, class loss and schedule.
_BASE_: [dfine_s.yml, _base_/deim.yml]
