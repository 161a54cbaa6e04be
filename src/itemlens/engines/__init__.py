"""Numerical engines: arrays in, frozen dataclasses out. None knows about files, labels or options."""
