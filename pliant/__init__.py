"""Pliant: an ahead-of-time compiler and virtual machine for networks with dynamic shapes."""
