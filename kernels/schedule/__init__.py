"""Schedules: how a kernel's work is arranged in loops."""
