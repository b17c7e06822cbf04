# D-FINE-N, fine-tuned with DEIM's augmentation, class loss and schedule.
_BASE_: [dfine_n.yml, _base_/deim.yml]
