# D-FINE-M, fine-tuned with DEIM's augmentation, class loss and schedule.
_BASE_: [dfine_m.yml, _base_/deim.yml]
