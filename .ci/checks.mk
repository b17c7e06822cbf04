# The checks that ../shared holds.
include Makefile

SHARED := ../shared
CHECKS := conformance conformance-more conformance-paddle2 label-cases migration-configs migration-programs rehearsal rehearsal-paddle2

.PHONY: shared $(CHECKS)

shared: $(CHECKS)

conformance: install
	$(BIN)/python $(SHARED)/conformance/check.py

# SSDLite's record holds the rounding of Paddle's own batch norm, amplified by norms over two values.
MORE := $(SHARED)/conformance/check.py --cases $(SHARED)/conformance/more-cases
conformance-more: install
	$(BIN)/python $(MORE) fcos gfl mask_rtdetr picodet ppyolo_tiny ppyolov2 retinanet seg_ sod_ yolox
	PPDET_LITE_NO_KERNELS=1 $(BIN)/python $(MORE) ssdlite

conformance-paddle2: $(PADDLE2)/installed
	$(PADDLE2)/bin/python $(SHARED)/conformance/check.py picodet ppyoloe

label-cases: install
	$(BIN)/python $(SHARED)/label-cases/check.py

migration-configs: install
	$(BIN)/python $(SHARED)/migration/check.py configs

migration-programs: install
	$(BIN)/python $(SHARED)/migration/check.py programs

rehearsal: install
	$(BIN)/python $(SHARED)/gpu/rehearse.py

rehearsal-paddle2: $(PADDLE2)/installed
	$(PADDLE2)/bin/python $(SHARED)/gpu/rehearse.py
