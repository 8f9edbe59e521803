"""Training networks on freshly simulated data. This package needs torch."""
