# The checks that ../shared holds.
include Makefile

SHARED := ../shared
CHECKS := conformance conformance-more conformance-paddle2 label-cases migration-configs migration-programs rehearsal rehearsal-paddle2

# The checks share the cores with the tests.
export OMP_NUM_THREADS := 1

.PHONY: shared $(CHECKS)

shared: $(CHECKS)

conformance: install
	$(BIN)/python $(SHARED)/conformance/check.py

conformance-more: install
	$(BIN)/python $(SHARED)/conformance/check.py --cases $(SHARED)/conformance/more-cases

conformance-paddle2: $(PADDLE2)/installed
	$(PADDLE2)/bin/python $(SHARED)/conformance/check.py picodet ppyoloe

label-cases: install
	$(BIN)/python $(SHARED)/label-cases/check.py

migration-configs: install
	$(BIN)/python $(SHARED)/migration/check.py configs

migration-programs: install  # with the default threads, as users have
	env -u OMP_NUM_THREADS $(BIN)/python $(SHARED)/migration/check.py programs

rehearsal: install
	$(BIN)/python $(SHARED)/gpu/rehearse.py

rehearsal-paddle2: $(PADDLE2)/installed
	$(PADDLE2)/bin/python $(SHARED)/gpu/rehearse.py
