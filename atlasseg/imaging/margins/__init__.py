"""Margins round a region, in millimetres and in the patient's directions."""
