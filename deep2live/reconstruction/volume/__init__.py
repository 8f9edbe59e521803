"""De-scattering plain z-stacks, which have one unpatterned frame per plane."""
