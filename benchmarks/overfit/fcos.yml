_BASE_: [fcos_r50, _towers.yml]
