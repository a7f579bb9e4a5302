"""Commissioning: scores on known patients, their statistics, their verdict and their record."""
