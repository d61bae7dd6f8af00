"""Thin wrappers of kernel calls, under the kernel's names. No other package uses ctypes."""
