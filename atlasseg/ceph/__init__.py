"""Cephalometric landmarks on lateral skull X-rays (Lindner et al., Sci. Rep. 6:33581, 2016)."""
