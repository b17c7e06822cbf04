_BASE_: [gfl_r18, _towers.yml]

# Smaller anchors and distances, for objects of a few pixels.
GFLHead: {reg_max: 7, grid_cell_scale: 3, cell_offset: 0.5}
