"""Complete detectors. A config's `architecture` names one."""
