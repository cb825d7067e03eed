"""Importers, one for each format of model."""
