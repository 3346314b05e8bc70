"""Fitting: the loop, the probes and calibration."""
