"""Commissioning: leave-one-out scores, their statistics and their record."""
