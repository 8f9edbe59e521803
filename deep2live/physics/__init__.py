"""Optics, scattering, the camera, specimens and the forward model that joins them."""
