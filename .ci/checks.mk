# The checks that ../shared holds.
include Makefile

SHARED := ../shared
CHECKS := conformance conformance-paddle2 label-cases migration-configs migration-programs rehearsal rehearsal-paddle2

.PHONY: shared $(CHECKS)

shared: $(CHECKS)

conformance: install
	$(BIN)/python $(SHARED)/conformance/check.py

conformance-paddle2: $(PADDLE2)/installed
	$(PADDLE2)/bin/python $(SHARED)/conformance/check.py picodet ppyoloe

label-cases: install
	$(BIN)/python $(SHARED)/label-cases/check.py

migration-configs: install
	$(BIN)/python $(SHARED)/migration/check.py configs --group AC
	$(BIN)/python $(SHARED)/migration/check.py configs --group B bytetrack

migration-programs: install
	$(BIN)/python $(SHARED)/migration/check.py programs

rehearsal: install
	$(BIN)/python $(SHARED)/gpu/rehearse.py

rehearsal-paddle2: $(PADDLE2)/installed
	$(PADDLE2)/bin/python $(SHARED)/gpu/rehearse.py
